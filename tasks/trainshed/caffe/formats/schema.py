"""The protobuf messages of Caffe's files, built at import time so that installing needs no protoc.

A field is `name:type`, with `*` after the type if it repeats, then `=default` and `@number` where they matter.
Prototxt names its fields, so only the messages of binary files need Caffe's numbers.
"""

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any
"""A protobuf message. Its class is made at run time, so it has no static type."""

OLD_LAYER_TYPES = {
    "ABSVAL": "AbsVal",
    "ACCURACY": "Accuracy",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "CONCAT": "Concat",
    "CONTRASTIVE_LOSS": "ContrastiveLoss",
    "CONVOLUTION": "Convolution",
    "DATA": "Data",
    "DECONVOLUTION": "Deconvolution",
    "DROPOUT": "Dropout",
    "DUMMY_DATA": "DummyData",
    "ELTWISE": "Eltwise",
    "EUCLIDEAN_LOSS": "EuclideanLoss",
    "EXP": "Exp",
    "FLATTEN": "Flatten",
    "HDF5_DATA": "HDF5Data",
    "HINGE_LOSS": "HingeLoss",
    "IMAGE_DATA": "ImageData",
    "INNER_PRODUCT": "InnerProduct",
    "LRN": "LRN",
    "MEMORY_DATA": "MemoryData",
    "MULTINOMIAL_LOGISTIC_LOSS": "MultinomialLogisticLoss",
    "MVN": "MVN",
    "POOLING": "Pooling",
    "POWER": "Power",
    "RELU": "ReLU",
    "SIGMOID": "Sigmoid",
    "SIGMOID_CROSS_ENTROPY_LOSS": "SigmoidCrossEntropyLoss",
    "SILENCE": "Silence",
    "SLICE": "Slice",
    "SOFTMAX": "Softmax",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "SPLIT": "Split",
    "TANH": "TanH",
    "THRESHOLD": "Threshold",
}

# In Caffe's order, as prototxt may give a choice by its number.
_ENUMS = {
    "Phase": "TRAIN TEST",
    "Engine": "DEFAULT CAFFE CUDNN",
    "Database": "LEVELDB LMDB",
    "Fan": "FAN_IN FAN_OUT AVERAGE",
    "Sharing": "STRICT PERMISSIVE",
    "Normalization": "FULL VALID BATCH_SIZE NONE",
    "PoolMethod": "MAX AVE STOCHASTIC",
    "Rounding": "CEIL FLOOR",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "Operation": "PROD SUM MAX",
    "Device": "CPU GPU",
    "SnapshotFormat": "HDF5 BINARYPROTO",
    "OldSolverType": "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM",
    "OldLayerType": " ".join(OLD_LAYER_TYPES),
    "Norm": "L1 L2",
    "Summary": "SUM ASUM SUMSQ MEAN",
    "ColumnType": "STRING INT FLOAT INT_ARRAY FLOAT_ARRAY RAW_IMAGE ENCODED_IMAGE ENCODED_IMAGE_WITH_DIM",
}
_NUMBERED_FROM_ONE = ("Norm", "Summary")

_ANY_LAYER = """name:string bottom:string* top:string* loss_weight:float* include:Rule* exclude:Rule*
    source_class:string transform_param:Transform loss_param:Loss accuracy_param:Accuracy concat_param:Concat
    contrastive_loss_param:ContrastiveLoss convolution_param:Convolution data_param:Data dropout_param:Dropout
    eltwise_param:Eltwise image_data_param:ImageData inner_product_param:InnerProduct lrn_param:LRN
    memory_data_param:MemoryData pooling_param:Pooling relu_param:ReLU sigmoid_param:Activation
    tanh_param:Activation slice_param:Slice softmax_param:Softmax argmax_param:ArgMax dummy_data_param:DummyData
    exp_param:Exponent hdf5_data_param:HDF5Data hinge_loss_param:HingeLoss mvn_param:MVN power_param:Power
    threshold_param:Threshold"""
_OLD_TRANSFORM = "scale:float=1 mean_file:string crop_size:uint32 mirror:bool"
_WINDOW = "pad_h:uint32 pad_w:uint32 kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 engine:Engine"
_LEARNED = "num_output:uint32 bias_term:bool=true weight_filler:Filler bias_filler:Filler axis:int32=1"

_MESSAGES = {
    "Solver": """net:string net_param:Net train_net:string train_net_param:Net test_net:string* test_net_param:Net*
        train_state:State test_state:State* test_iter:int32* test_interval:int32 test_compute_loss:bool
        test_initialization:bool=true type:string=SGD solver_type:OldSolverType base_lr:float lr_policy:string
        gamma:float power:float stepsize:int32 stepvalue:int32* max_iter:int32 iter_size:int32=1 momentum:float
        momentum2:float=0.999 rms_decay:float=0.99 delta:float=1e-8 weight_decay:float regularization_type:string=L2
        clip_gradients:float=-1 display:int32 average_loss:int32=1 snapshot:int32 snapshot_prefix:string
        snapshot_diff:bool snapshot_format:SnapshotFormat=BINARYPROTO snapshot_after_train:bool=true weights:string*
        solver_mode:Device=GPU device_id:int32 random_seed:int64=-1 debug_info:bool layer_wise_reduce:bool=true""",
    "Net": """name:string input:string* input_shape:Shape* input_dim:int32* force_backward:bool state:State
        debug_info:bool layer:Layer* layers:OldLayer*""",
    "State": "phase:Phase=TEST level:int32 stage:string*",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Layer": f"""{_ANY_LAYER} type:string phase:Phase param:Param* propagate_down:bool* batch_norm_param:BatchNorm
        flatten_param:Flatten input_param:Input reshape_param:Reshape scale_param:Scale bias_param:Bias
        cos_data_param:CoSData crop_param:Crop elu_param:ELU embed_param:Embed log_param:Exponent prelu_param:PReLU
        recurrent_param:Recurrent reduction_param:Reduction spp_param:SPP tile_param:Tile""",
    "OldLayer": f"""{_ANY_LAYER} type:OldLayerType param:string* blob_share_mode:Sharing* blobs_lr:float*
        weight_decay:float*""",
    "Param": "name:string share_mode:Sharing lr_mult:float=1 decay_mult:float=1",
    "Filler": """type:string=constant value:float min:float max:float=1 mean:float std:float=1 sparse:int32=-1
        variance_norm:Fan""",
    "Transform": f"{_OLD_TRANSFORM} mean_value:float* force_color:bool force_gray:bool",
    "Data": f"""{_OLD_TRANSFORM} source:string batch_size:uint32 backend:Database rand_skip:uint32
        force_encoded_color:bool prefetch:uint32=4""",
    "ImageData": f"""{_OLD_TRANSFORM} source:string batch_size:uint32=1 rand_skip:uint32 shuffle:bool
        new_height:uint32 new_width:uint32 is_color:bool=true root_folder:string""",
    "MemoryData": """source:string batch_size:uint32 channels:uint32 height:uint32 width:uint32
        share_in_parallel:bool dataframe_format:string=parquet dataframe_column_select:string* image_encoded:bool""",
    "Input": "shape:Shape*",
    "CoSData": "source:string batch_size:uint32 dataframe_format:string=parquet top:CoSTop*",
    "CoSTop": """name:string type:ColumnType channels:uint32=1 height:uint32=1 width:uint32=1 out_channels:uint32
        out_height:uint32 out_width:uint32 transform_param:Transform sample_num_axes:uint32=3 transpose:bool""",
    "HDF5Data": "source:string batch_size:uint32 shuffle:bool",
    "DummyData": "data_filler:Filler* shape:Shape* num:uint32* channels:uint32* height:uint32* width:uint32*",
    "Embed": "num_output:uint32 input_dim:uint32 bias_term:bool=true weight_filler:Filler bias_filler:Filler",
    "Recurrent": "num_output:uint32 weight_filler:Filler bias_filler:Filler debug_info:bool expose_hidden:bool",
    "Crop": "axis:int32=2 offset:uint32*",
    "SPP": "pyramid_height:uint32 pool:PoolMethod engine:Engine",
    "PReLU": "filler:Filler channel_shared:bool",
    "ELU": "alpha:float=1",
    "Power": "power:float=1 scale:float=1 shift:float",
    "Exponent": "base:float=-1 scale:float=1 shift:float",
    "Threshold": "threshold:float",
    "MVN": "normalize_variance:bool=true across_channels:bool eps:float=1e-9",
    "Bias": "axis:int32=1 num_axes:int32=1 filler:Filler",
    "Tile": "axis:int32=1 tiles:int32",
    "Reduction": "operation:Summary axis:int32 coeff:float=1",
    "ArgMax": "out_max_val:bool top_k:uint32=1 axis:int32",
    "HingeLoss": "norm:Norm",
    "Convolution": f"""{_LEARNED} {_WINDOW} pad:uint32* kernel_size:uint32* stride:uint32* dilation:uint32*
        group:uint32=1 force_nd_im2col:bool""",
    "Pooling": f"""{_WINDOW} pool:PoolMethod pad:uint32 kernel_size:uint32 stride:uint32=1 global_pooling:bool
        round_mode:Rounding ceil_mode:bool=true""",
    "InnerProduct": f"{_LEARNED} transpose:bool",
    "ReLU": "negative_slope:float engine:Engine",
    "Activation": "engine:Engine",
    "LRN": "local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region engine:Engine",
    "Dropout": "dropout_ratio:float=0.5",
    "BatchNorm": "use_global_stats:bool moving_average_fraction:float=0.999 eps:float=1e-5",
    "Scale": "axis:int32=1 num_axes:int32=1 filler:Filler bias_term:bool bias_filler:Filler",
    "Concat": "axis:int32=1 concat_dim:uint32=1",
    "Slice": "axis:int32=1 slice_dim:uint32=1 slice_point:uint32*",
    "Eltwise": "operation:Operation=SUM coeff:float* stable_prod_grad:bool=true",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Softmax": "axis:int32=1 engine:Engine",
    "Accuracy": "top_k:uint32=1 axis:int32=1 ignore_label:int32",
    "Loss": "ignore_label:int32 normalization:Normalization=VALID normalize:bool",
    "ContrastiveLoss": "margin:float=1 legacy_version:bool",
    "Shape": "dim:int64*@1",
    # Packed numbers look like bytes on the wire, and NumPy reads those without a Python loop.
    "Blob": """num:int32@1 channels:int32@2 height:int32@3 width:int32@4 floats:bytes*@5 shape:Shape@7
        doubles:bytes*@8""",
    "SavedNet": "name:bytes@1 old_layers:SavedOldLayer*@2 layers:SavedLayer*@100",
    "SavedLayer": "name:bytes@1 type:bytes@2 blobs:Blob*@7",
    "SavedOldLayer": "oldest:SavedOldestLayer@1 name:bytes@4 blobs:Blob*@6",
    "SavedOldestLayer": "name:bytes@1 blobs:Blob*@50",
    "SavedState": "iteration:int32@1 learned_net:bytes@2 history:Blob*@3 current_step:int32@4",
}

_FIELD = re.compile(r"(\w+):(\w+)(\*)?(?:=([^@]+))?(?:@(\d+))?")


def _add_field(message: descriptor_pb2.DescriptorProto, text: str) -> None:
    match = _FIELD.fullmatch(text)
    assert match, text
    name, kind, repeats, default, number = match.groups()
    field = message.field.add(name=name, number=int(number or len(message.field) + 1))
    field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
    if kind in _ENUMS:
        field.type, field.type_name = field.TYPE_ENUM, f".caffe.{kind}.{kind}"
    elif kind in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    if default:
        field.default_value = default


def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="trainshed_caffe.proto", package="caffe", syntax="proto2")
    for name, choices in _ENUMS.items():
        # Each in a message of its own, because two enums in one scope cannot both have a MAX.
        enum = file.message_type.add(name=name).enum_type.add(name=name)
        for number, value in enumerate(choices.split(), name in _NUMBERED_FROM_ONE):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in fields.split():
            _add_field(message, text)
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def new(kind: str, **fields: Any) -> Message:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"caffe.{kind}"))(**fields)


def choice(message: Message, field: str) -> str:
    """Returns the name of an enum field's value."""
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)


Shape = tuple[int, ...]


def show(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"
