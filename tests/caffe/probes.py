"""Small nets for the layers and settings that the twelve cases miss. probes.npz holds what Caffe 1.0 computed.

After changing them, record again: TRAINSHED_CAFFE_PREFIX=... python -m tests.caffe.probes
"""

import tempfile
from pathlib import Path

import numpy as np

from tests.caffe.harness import CASES, HERE, run_caffe

RECORDED = HERE / "probes.npz"
SGD = 'base_lr: 0.05 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.01'
BIAS = 'bias_filler { type: "gaussian" std: 0.3 }'
FILL = f'weight_filler {{ type: "xavier" }} {BIAS}'
FACTOR = f'filler {{ type: "uniform" min: 0.5 max: 1.5 }} {BIAS}'


def layer(kind, bottoms, tops, settings=""):
    blobs = [f'bottom: "{name}"' for name in bottoms.split()] + [f'top: "{name}"' for name in tops.split()]
    return f'layer {{ name: "{kind}_{"_".join(tops.split())}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def conv(bottoms, tops, settings, extra=""):
    return layer("Convolution", bottoms, tops, f"{extra} convolution_param {{ {settings} {FILL} }}")


def dense(bottom, top, settings, extra=""):
    return layer("InnerProduct", bottom, top, f"{extra} inner_product_param {{ {settings} {FILL} }}")


def deconv(bottom, top, settings):
    return layer("Deconvolution", bottom, top, f"convolution_param {{ {settings} {FILL} }}")


def recurrent(kind, bottoms, tops, settings=""):
    return layer(kind, bottoms, tops, f"recurrent_param {{ num_output: 3 {FILL} {settings} }}")


def pool(bottom, tops, settings):
    return layer("Pooling", bottom, tops, f"pooling_param {{ {settings} }}")


def reshape(bottom, top, dims, extra=""):
    return layer("Reshape", bottom, top, f"reshape_param {{ shape {{ dim: {list(dims)} }} {extra} }}")


def data(transform="", rule=""):
    source = f'data_param {{ source: "{CASES}/data/colour_lmdb" backend: LMDB batch_size: 4 }}'
    return layer("Data", "", "data label", f"{source} transform_param {{ scale: 0.008 {transform} }} {rule}")


def judge(*bottoms):
    """Classifies from each blob, so that the weights' changes test its gradient."""
    text = ""
    for name in bottoms:
        text += dense(name, f"score_{name}", "num_output: 10")
        text += layer("SoftmaxWithLoss", f"score_{name} label", f"loss_{name}", "loss_weight: 0.3")
    return text


# `x` is 4 channels of a few rows and columns, and not square, so that swapped axes show.
STEM = conv("data", "x", "num_output: 4 kernel_h: 3 kernel_w: 4 stride_h: 4 stride_w: 4")
START = data("mean_value: 100") + STEM
SCORE = START + dense("x", "score", "num_output: 10")
PLAIN = SCORE + layer("SoftmaxWithLoss", "score label", "loss")
TIED = 'param { name: "w" } param { name: "b" lr_mult: 2 }'
LOOSE = 'param { name: "w" share_mode: PERMISSIVE }'
MEAN = f'mean_file: "{CASES}/data/mean.binaryproto"'
NORMALIZATIONS = ["", "normalize: true", "normalize: false"] + [
    f"normalization: {mode}" for mode in ("FULL", "VALID", "BATCH_SIZE", "NONE")
]

NETS = {
    "convolution": START
    + conv("x", "out1", "num_output: 2 kernel_size: [3, 2] stride: [2, 1] pad: [2, 0] bias_term: false")
    + conv("x", "out2", "num_output: 2 kernel_size: 2 dilation: [2, 1] stride_h: 2 stride_w: 3 pad_h: 1")
    + conv("x", "out3", "num_output: 8 group: 4 kernel_size: 3 pad: 1 stride: 2")
    + conv("x", "out4", "num_output: 4 group: 2 kernel_size: 3 pad: 2 dilation: 2 engine: CAFFE")
    + layer("TanH", "x", "t")
    + conv("x t", "out5 out6", "num_output: 1 kernel_size: 3")
    + judge("out1", "out2", "out3", "out4", "out5", "out6"),
    "convolution_nd": START
    + conv("x", "out1", "num_output: 2 kernel_size: 2 axis: 2 stride: 2")
    + reshape("x", "volume", [2, 2], "axis: 1 num_axes: 1")
    + conv("volume", "out2", "num_output: 2 kernel_size: [2, 3, 2] pad: [1, 0, 0] stride: 2").replace(
        "xavier", "uniform"
    )
    + conv("volume", "out3", "num_output: 1 kernel_size: 3 axis: 2")
    + judge("out1", "out2", "out3"),
    "pooling": START
    + pool("x", "out1 out_where", "pool: MAX kernel_size: 3 stride: 2 pad: 1")
    + layer("Silence", "out_where", "")
    + pool("x", "out2", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
    + pool("x", "out3", "pool: AVE kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 2")
    + pool("x", "out4", "pool: MAX global_pooling: true")
    + pool("x", "out5", "pool: MAX kernel_size: 2 stride: 3 pad: 1")
    + judge("out1", "out2", "out3", "out4", "out5"),
    "activations": START
    + layer("LRN", "x", "out1", "lrn_param { local_size: 3 alpha: 2 beta: 0.6 k: 2 }")
    + layer("LRN", "x", "out2", "lrn_param { local_size: 3 alpha: 2 k: 3 norm_region: WITHIN_CHANNEL }")
    + layer("ReLU", "x", "out3", "relu_param { negative_slope: 0.2 }")
    + layer("Softmax", "x", "out4")
    + layer("Softmax", "x", "out5", "softmax_param { axis: -1 }")
    + layer("Dropout", "out5", "out5", "phase: TEST")
    + judge("out1", "out2", "out3", "out4", "out5"),
    "batch_norm": START
    + layer("BatchNorm", "x", "out1", "batch_norm_param { moving_average_fraction: 0.8 eps: 0.01 }")
    + layer("Scale", "out1", "out1", "scale_param { bias_term: true }")
    + dense("x", "h", "num_output: 5")
    + layer("BatchNorm", "h", "out2", "param { lr_mult: 0 } " * 3)
    + layer("BatchNorm", "h", "out3", "batch_norm_param { use_global_stats: true eps: 2 }")
    + judge("out1", "out2", "out3"),
    "scale": START
    + layer("Scale", "x", "out1", f"scale_param {{ axis: 2 num_axes: -1 bias_term: true {FACTOR} }}")
    + layer("Scale", "x", "out2", f"scale_param {{ num_axes: 0 {FACTOR} }}")
    + layer("Scale", "x", "out3", f"scale_param {{ axis: -1 {FACTOR} }}")
    + dense("x", "gate", "num_output: 4")
    + layer("Scale", "x gate", "out4", "scale_param { axis: 0 }")
    + layer("Scale", "x", "out5", f"scale_param {{ num_axes: 3 {FACTOR} }}")
    + judge("out1", "out2", "out3", "out4", "out5"),
    "joins": START
    + layer("Slice", "x", "a b c", "slice_param { slice_point: 1 slice_point: 2 }")
    + layer("Slice", "c", "d e", "slice_param { slice_dim: 1 }")
    + layer("Eltwise", "a b d", "out1", "eltwise_param { operation: PROD }")
    + layer("Eltwise", "a b e", "out2", "eltwise_param { coeff: [1, -2, 0.5] }")
    + layer("ReLU", "a", "ra")
    + layer("Eltwise", "ra d e", "out3", "eltwise_param { operation: MAX }")
    + layer("Concat", "a d", "out4", "concat_param { axis: -1 }")
    + layer("Slice", "b", "first rest", "slice_param { axis: 0 slice_point: 1 }")
    + layer("Concat", "rest first", "out5", "concat_param { concat_dim: 0 }")
    + layer("Split", "e", "e1 e2")
    + layer("Slice", "e1", "out6 below", "slice_param { axis: 2 slice_point: 2 }")
    + layer("Silence", "below e2", "")
    + judge("out1", "out2", "out3", "out4", "out5", "out6"),
    "reshapes": START
    + layer("Flatten", "x", "rows", "flatten_param { axis: 1 end_axis: 2 }")
    + dense("rows", "out1", "num_output: 2 axis: 2 transpose: true")
    + reshape("x", "out2", [0, 2, -1, 2])
    + dense("x", "out3", "num_output: 2 axis: -1 bias_term: false")
    + layer("Flatten", "x", "planes", "flatten_param { axis: 0 end_axis: 1 }")
    + dense("planes", "each", "num_output: 3")
    + reshape("each", "out4", [4, 12])
    + judge("out1", "out2", "out3", "out4"),
    "sharing": START
    + dense("x", "h", "num_output: 6", "param { lr_mult: 0 } param { lr_mult: 3 decay_mult: 2 }")
    + dense("h", "a", "num_output: 6", TIED)
    + dense("a", "out1", "num_output: 6 transpose: true", TIED)
    + conv("x", "out2", "num_output: 1 kernel_size: 3", LOOSE)
    + dense("x", "unused", "num_output: 1")
    + layer("Eltwise", "a h", "out3", "propagate_down: [false, true]")
    + judge("out1", "out2", "out3"),
    "softmax_losses": START
    + dense("x", "flat", "num_output: 20")
    + reshape("flat", "score", [0, 10, 2, 1])
    + reshape("label", "column", [0, 1])
    + layer("Concat", "column column", "labels")
    + "".join(
        layer(
            "SoftmaxWithLoss",
            "score labels",
            f"loss{index}",
            f"loss_weight: 0.1 loss_param {{ ignore_label: 2 {mode} }}",
        )
        for index, mode in enumerate(NORMALIZATIONS)
    )
    + reshape("flat", "last", [0, 2, 10])
    + layer("SoftmaxWithLoss", "last labels", "loss", "loss_weight: 0.5 softmax_param { axis: 2 }")
    + layer("Accuracy", "score labels", "accuracy accuracy_by_class", "accuracy_param { top_k: 4 ignore_label: 2 }")
    + layer("Accuracy", "last labels", "accuracy_last", "accuracy_param { axis: -1 top_k: 5 }")
    + layer("Eltwise", "last last", "zeros", "eltwise_param { coeff: [0, 0] }")
    + layer("Accuracy", "zeros labels", "accuracy_tied", "accuracy_param { axis: 2 top_k: 6 }"),
    "other_losses": START
    + dense("x", "out1", "num_output: 3")
    + dense("x", "out2", "num_output: 3")
    + layer("ContrastiveLoss", "out1 out2 label", "loss1", "contrastive_loss_param { margin: 3 }")
    + layer("Eltwise", "label label", "apart", "eltwise_param { coeff: [0.1, 0.1] }")
    + layer("ContrastiveLoss", "out1 out2 apart", "loss2", "contrastive_loss_param { margin: 3 }")
    + layer("ContrastiveLoss", "out1 out2 apart", "loss3", "contrastive_loss_param { margin: 3 legacy_version: true }")
    + layer("Flatten", "x", "flat")
    + layer("TanH", "x", "t")
    + layer("EuclideanLoss", "t flat", "loss4", "loss_weight: 0.1")
    + layer("EuclideanLoss", "out1 out2", "")
    + layer("Sigmoid", "out1", "out3", "loss_weight: 0.05")
    + dense("x", "two", "num_output: 2")
    + reshape("apart", "column", [0, 1])
    + layer("Concat", "column column", "targets")
    + "".join(
        layer(
            "SigmoidCrossEntropyLoss",
            "two targets",
            f"loss_s{index}",
            f"loss_weight: 0.1 loss_param {{ ignore_label: 1 {mode} }}",
        )
        for index, mode in enumerate(NORMALIZATIONS)
    ),
    "crop": data(MEAN, "include { phase: TRAIN }")
    + data(f"{MEAN} crop_size: 7", "exclude { phase: TRAIN }")
    + STEM.replace('top: "x"', 'top: "out"')
    + pool("out", "mean", "pool: AVE global_pooling: true")
    + judge("mean"),
    "by_value": START
    + layer("PReLU", "x", "out1")
    + layer("PReLU", "x", "out2", "prelu_param { channel_shared: true filler { value: -0.3 } }")
    + layer("ELU", "x", "out3", "elu_param { alpha: 0.7 }")
    + layer("AbsVal", "x", "out4")
    + layer("BNLL", "x", "out5")
    + layer("Power", "out5", "out6", "power_param { power: 1.5 scale: 0.5 shift: 0.2 }")
    + layer("Power", "x", "out7", "power_param { power: 2 shift: -0.1 }")
    + layer("Power", "x", "out8", "power_param { scale: -2 }")
    + layer("Exp", "x", "out9", "exp_param { base: 2 scale: 0.5 shift: -1 }")
    + layer("Log", "out5", "out10", "log_param { base: 10 scale: 2 shift: 0.5 }")
    + layer("Threshold", "data", "out11", "threshold_param { threshold: 0.1 }")
    + judge(*(f"out{n}" for n in range(1, 11))),
    "simple": START
    + layer("Bias", "x", "out1", 'bias_param { filler { type: "gaussian" } }')
    + layer("Bias", "x", "out2", "bias_param { axis: 2 num_axes: -1 }")
    + dense("x", "four", "num_output: 4")
    + layer("Bias", "x four", "out3", "bias_param { axis: 0 }")
    + layer("Tile", "x", "out4", "tile_param { axis: 2 tiles: 2 }")
    + layer("MVN", "x", "out5")
    + layer("MVN", "x", "out6", "mvn_param { across_channels: true normalize_variance: false }")
    + "".join(
        layer("Reduction", "x", f"out_{name}", f"reduction_param {{ operation: {name} axis: {axis} coeff: 0.1 }}")
        for name, axis in (("SUM", 2), ("ASUM", -1), ("SUMSQ", 2), ("MEAN", 2))
    )
    + layer("Reduction", "four", "loss_all", "loss_weight: 0.01 reduction_param { operation: SUMSQ }")
    + layer("ArgMax", "x", "out7", "argmax_param { top_k: 3 out_max_val: true }")
    + layer("ArgMax", "x", "out8", "argmax_param { axis: 1 top_k: 2 }")
    + layer("ArgMax", "four", "out9", "argmax_param { axis: -1 out_max_val: true }")
    + layer("DummyData", "", "twos", "dummy_data_param { shape { dim: [4, 4] } data_filler { value: 2 } }")
    + layer("ArgMax", "twos", "out10")
    + layer("Eltwise", "four twos", "out11", "eltwise_param { operation: PROD }")
    + dense("x", "score", "num_output: 10")
    + layer("HingeLoss", "score label", "loss_l1", "loss_weight: 0.1")
    + layer("HingeLoss", "score label", "loss_l2", "loss_weight: 0.02 hinge_loss_param { norm: L2 }")
    + layer("Softmax", "score", "shares")
    + layer("MultinomialLogisticLoss", "shares label", "loss_shares", "loss_weight: 0.3")
    + judge(*(f"out{n}" for n in (1, 2, 3, 4, 5, 6, 11)), "out_SUM", "out_ASUM", "out_SUMSQ", "out_MEAN"),
    "upsampling": START
    + deconv("x", "out1", "num_output: 3 kernel_size: 4 stride: 2 pad: 1")
    + deconv("x", "out2", "num_output: 6 group: 2 kernel_h: 2 kernel_w: 3 stride_h: 3 stride_w: 1 pad_w: 1")
    + deconv("x", "out3", "num_output: 4 group: 4 kernel_size: 2 stride: 2 dilation: 2")
    + reshape("x", "line", [0, 4, -1])
    + deconv("line", "out4", "num_output: 2 kernel_size: 3 stride: 2")
    + layer("Crop", "out1 x", "out5", "crop_param { offset: [1, 2] }")
    + layer("Crop", "out3 out1", "out6", "crop_param { axis: 1 offset: 1 }")
    + layer("SPP", "out1", "out7", "spp_param { pyramid_height: 3 }")
    + layer("SPP", "out1", "out8", "spp_param { pyramid_height: 2 pool: AVE }")
    + judge(*(f"out{n}" for n in range(1, 9))),
    "fillers": PLAIN
    + layer(
        "Convolution",
        "x",
        "out1",
        'convolution_param { num_output: 1 kernel_size: 4 weight_filler { type: "bilinear" } }',
    )
    + layer(
        "Convolution",
        "x",
        "out2",
        'convolution_param { num_output: 1 kernel_size: 3 weight_filler { type: "bilinear" } }',
    ),
}
_CHANCE = np.random.default_rng(0)
# Five time steps of four records. The second goes on from the batch before, the third starts anew, the last is padded.
SEQUENCES = {
    "words": _CHANCE.integers(0, 7, (5, 4)),
    "cont": np.array([[0, 1, 1, 1, 1], [1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 1, 1, -1, -1]]).T,
    "static": _CHANCE.normal(size=(4, 2, 3)),
    "first": _CHANCE.normal(size=(1, 4, 3)),
    "target": np.array([[1, 2, 3, 4, 0], [6, 5, 4, 3, 2], [1, 0, 2, 2, 0], [3, 3, 0, -1, -1]]).T,
}
_SHAPES = " ".join(f"shape {{ dim: {list(values.shape)} }}" for values in SEQUENCES.values())
SEQUENCE_NET = (
    layer("Input", "", " ".join(SEQUENCES), f"input_param {{ {_SHAPES} }}")
    + layer("Embed", "words", "out1", f"embed_param {{ input_dim: 7 num_output: 4 {FILL} }}")
    + dense("static", "seen", "num_output: 2")
    + recurrent("LSTM", "out1 cont", "out2")
    + recurrent("LSTM", "out2 cont seen", "out3")
    + recurrent("RNN", "out1 cont static", "out4")
    + layer("DummyData", "", "ones", "dummy_data_param { shape { dim: [1, 4, 3] } data_filler { value: 1 } }")
    + recurrent("LSTM", "out1 cont first ones", "out5 out6 out7", "expose_hidden: true")
    + recurrent("RNN", "out1 cont first", "out8 out9", "expose_hidden: true")
    + layer("Concat", "out3 out4 out5 out8", "joined", "concat_param { axis: 2 }")
    + dense("joined", "score", "num_output: 7 axis: 2")
    + layer(
        "SoftmaxWithLoss",
        "score target",
        "loss",
        "loss_weight: 5 loss_param { ignore_label: -1 } softmax_param { axis: 2 }",
    )
    + layer("Accuracy", "score target", "accuracy", "accuracy_param { axis: 2 ignore_label: -1 }")
    + reshape("score", "rows", [-1, 7])
    + reshape("target", "targets", [-1])
    + layer("SoftmaxWithLoss", "rows targets", "loss_rows", "loss_param { ignore_label: -1 normalization: FULL }")
    # Not of an LSTM, whose gradient in Caffe is inexact at a padded step.
    + layer("EuclideanLoss", "out8 out4", "loss_apart", "loss_weight: 0.1")
)
NETS["sequences"] = SEQUENCE_NET
SOLVERS = {
    "sigmoid_rate": 'base_lr: 0.05 lr_policy: "sigmoid" gamma: -0.7 stepsize: 2 solver_type: NESTEROV momentum: 0.5',
    "crowded_steps": 'base_lr: 0.05 lr_policy: "multistep" gamma: 0.5 stepvalue: [1, 1, 0] '
    "iter_size: 3 clip_gradients: 4",
    "adam": 'base_lr: 0.01 lr_policy: "fixed" type: "Adam" momentum: 0.8 momentum2: 0.9 delta: 0.01 weight_decay: 0.1',
}
PROBES = {name: (net, SGD) for name, net in NETS.items()} | {name: (PLAIN, text) for name, text in SOLVERS.items()}
# Squared distances diverge at the usual rate.
PROBES |= {name: (NETS[name], SGD.replace("0.05", "0.004")) for name in ("other_losses", "by_value", "simple")}


def write(name, folder):
    net, solver = PROBES[name]
    folder.mkdir(exist_ok=True)
    (folder / "net.prototxt").write_text(net)
    if net is SEQUENCE_NET:
        np.savez(folder / "inputs.npz", **SEQUENCES)
    rest = 'net: "net.prototxt" test_iter: 1 test_interval: 100 test_initialization: false random_seed: 3'
    (folder / "solver.prototxt").write_text(f"{solver} {rest} solver_mode: CPU")
    return folder / "solver.prototxt"


def record(scratch):
    folders = [write(name, scratch / name).parent for name in PROBES]
    run_caffe("record", *folders, cwd=scratch)
    return {f"{path.name}:{key}": array for path in folders for key, array in np.load(path / "recorded.npz").items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        np.savez_compressed(RECORDED, **record(Path(scratch)))
