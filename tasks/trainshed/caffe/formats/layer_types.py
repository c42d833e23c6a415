"""The layer types that we support: how many blobs each takes and gives, and which settings it reads."""

from typing import NamedTuple

_MANY = 10**6


class LayerType(NamedTuple):
    """The settings blocks that a layer type reads, and how many bottoms and tops it allows."""

    settings: tuple[str, ...] = ()
    bottoms: tuple[int, int] = (1, 1)
    """The minimum and maximum number of input blobs."""
    tops: tuple[int, int] = (1, 1)


LAYER_TYPES = {
    "Data": LayerType(("data_param", "transform_param"), (0, 0), (1, 2)),
    "MemoryData": LayerType(("memory_data_param", "transform_param"), (0, 0), (2, 2)),
    "ImageData": LayerType(("image_data_param", "transform_param"), (0, 0), (2, 2)),
    "Input": LayerType(("input_param",), (0, 0), (1, _MANY)),
    "CoSData": LayerType(("cos_data_param",), (0, 0), (1, _MANY)),
    "HDF5Data": LayerType(("hdf5_data_param",), (0, 0), (1, _MANY)),
    "DummyData": LayerType(("dummy_data_param",), (0, 0), (1, _MANY)),
    "Deconvolution": LayerType(("convolution_param",), (1, _MANY), (1, _MANY)),
    "Convolution": LayerType(("convolution_param",), (1, _MANY), (1, _MANY)),
    "Pooling": LayerType(("pooling_param",), tops=(1, 2)),
    "SPP": LayerType(("spp_param",)),
    "Crop": LayerType(("crop_param",), (2, 2)),
    "Embed": LayerType(("embed_param",)),
    "LSTM": LayerType(("recurrent_param",), (2, 5), (1, 3)),
    "RNN": LayerType(("recurrent_param",), (2, 4), (1, 2)),
    "InnerProduct": LayerType(("inner_product_param",)),
    "ReLU": LayerType(("relu_param",)),
    "PReLU": LayerType(("prelu_param",)),
    "ELU": LayerType(("elu_param",)),
    "AbsVal": LayerType(),
    "BNLL": LayerType(),
    "Power": LayerType(("power_param",)),
    "Exp": LayerType(("exp_param",)),
    "Log": LayerType(("log_param",)),
    "Threshold": LayerType(("threshold_param",)),
    "Sigmoid": LayerType(("sigmoid_param",)),
    "TanH": LayerType(("tanh_param",)),
    "LRN": LayerType(("lrn_param",)),
    "Dropout": LayerType(("dropout_param",)),
    "BatchNorm": LayerType(("batch_norm_param",)),
    "Scale": LayerType(("scale_param",), (1, 2)),
    "Bias": LayerType(("bias_param",), (1, 2)),
    "MVN": LayerType(("mvn_param",)),
    "Tile": LayerType(("tile_param",)),
    "Reduction": LayerType(("reduction_param",)),
    "ArgMax": LayerType(("argmax_param",)),
    "Concat": LayerType(("concat_param",), (1, _MANY)),
    "Slice": LayerType(("slice_param",), tops=(1, _MANY)),
    "Split": LayerType(tops=(1, _MANY)),
    "Eltwise": LayerType(("eltwise_param",), (2, _MANY)),
    "Flatten": LayerType(("flatten_param",)),
    "Reshape": LayerType(("reshape_param",)),
    "Silence": LayerType((), (1, _MANY), (0, 0)),
    "Softmax": LayerType(("softmax_param",)),
    "Accuracy": LayerType(("accuracy_param",), (2, 2), (1, 2)),
    "SoftmaxWithLoss": LayerType(("loss_param", "softmax_param"), (2, 2), (0, 2)),
    "EuclideanLoss": LayerType((), (2, 2), (0, 1)),
    "SigmoidCrossEntropyLoss": LayerType(("loss_param",), (2, 2), (0, 1)),
    "HingeLoss": LayerType(("hinge_loss_param",), (2, 2), (0, 1)),
    "MultinomialLogisticLoss": LayerType((), (2, 2), (0, 1)),
    "ContrastiveLoss": LayerType(("contrastive_loss_param",), (3, 3), (0, 1)),
}
DATA_TYPES = frozenset(name for name, kind in LAYER_TYPES.items() if kind.bottoms == (0, 0))
LOSS_TYPES = frozenset(name for name in LAYER_TYPES if name.endswith("Loss"))
SCORE_TYPES = LOSS_TYPES | {"Accuracy"}
FILLERS = ("constant", "uniform", "gaussian", "positive_unitball", "xavier", "msra", "bilinear")
CLASSIFIER_TYPES = ("SoftmaxWithLoss", "Accuracy", "HingeLoss", "MultinomialLogisticLoss")
RECURRENT_STATES = {"LSTM": 2, "RNN": 1}
"""How many vectors each recurrent type carries from one time step to the next."""
WEIGHTED_TYPES = frozenset(
    {"Convolution", "Deconvolution", "InnerProduct", "Embed", "PReLU", "BatchNorm", "Scale", "Bias", *RECURRENT_STATES}
)
