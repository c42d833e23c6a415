"""Infers the shapes of each layer type's tops and weights by Caffe's rules, and refuses settings that do not fit."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.layer_types import CLASSIFIER_TYPES
from trainshed.caffe.formats.schema import show
from trainshed.caffe.graph import sequences, window_shapes
from trainshed.caffe.graph.axes import (
    TIED_TO_BATCH,
    Inferred,
    Shapes,
    axis_of,
    class_axis,
    joint_axis,
    require,
    require_equal,
    require_images,
    scale_axis,
    with_bias,
)
from trainshed.caffe.graph.data_tops import dummy_shapes
from trainshed.caffe.graph.net import Layer


def _inner_product(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    axis = axis_of(layer, shape, settings.axis)
    require(layer, axis > 0, f"sums over axis 0, {TIED_TO_BATCH}", "axis")
    weights = (settings.num_output, prod(shape[axis:]))
    return [(*shape[:axis], settings.num_output)], with_bias(layer, weights[::-1] if settings.transpose else weights)


def _unchanged(layer: Layer, bottoms: Shapes) -> Inferred:
    return [bottoms[0]] * len(layer.tops), []


def _lrn(layer: Layer, bottoms: Shapes) -> Inferred:
    require_images(layer, bottoms[0])
    require(layer, layer.settings.local_size % 2, "has an even local_size. Give an odd one.", "local_size")
    return bottoms, []


def _dropout(layer: Layer, bottoms: Shapes) -> Inferred:
    require(layer, 0 <= layer.settings.dropout_ratio < 1, "needs a dropout_ratio from 0 to below 1.", "dropout_ratio")
    return bottoms, []


def _softmax(layer: Layer, bottoms: Shapes) -> Inferred:
    axis_of(layer, bottoms[0], layer.settings.axis)
    return bottoms, []


def _batch_norm(layer: Layer, bottoms: Shapes) -> Inferred:
    axis_of(layer, bottoms[0], 0)
    channels = bottoms[0][1:2] or (1,)
    return bottoms, [channels, channels, (1,)]


def _scale(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape, axis = layer.settings, bottoms[0], scale_axis(layer, bottoms)
    if len(bottoms) > 1:
        factor = bottoms[1]
        require_equal(layer, bottoms, [factor, shape[axis : axis + len(factor)]])
    else:
        fits = -1 <= settings.num_axes <= len(shape) - axis
        require(layer, fits, f"has a num_axes that {show(shape)} does not allow. Lower it.", "num_axes")
        factor = shape[axis:] if settings.num_axes == -1 else shape[axis : axis + settings.num_axes]
    weights = [factor] * ((len(bottoms) == 1) + (layer.type == "Scale" and settings.bias_term))
    require(layer, not (weights and factor and axis == 0), f"has weights along axis 0, {TIED_TO_BATCH}", "axis")
    return [shape], weights


def _prelu(layer: Layer, bottoms: Shapes) -> Inferred:
    channels = bottoms[0][axis_of(layer, bottoms[0], 1)]
    return bottoms, [() if layer.settings.channel_shared else (channels,)]


def _exponent(layer: Layer, bottoms: Shapes) -> Inferred:
    base = layer.settings.base
    usable = base == -1 or (base > 0 and (layer.type, base) != ("Log", 1))
    require(layer, usable, f"has the base {base:g}. Give a positive one, or -1 for e.", "base")
    return bottoms, []


def _mvn(layer: Layer, bottoms: Shapes) -> Inferred:
    axis_of(layer, bottoms[0], 1)
    return bottoms, []


def _tile(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, axis, tiles = bottoms[0], axis_of(layer, bottoms[0], layer.settings.axis), layer.settings.tiles
    require(layer, tiles > 0, "needs tiles above 0. Give them.", "tiles")
    return [(*shape[:axis], shape[axis] * tiles, *shape[axis + 1 :])], []


def _reduction(layer: Layer, bottoms: Shapes) -> Inferred:
    return [bottoms[0][: axis_of(layer, bottoms[0], layer.settings.axis)]], []


def _argmax(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    if settings.HasField("axis"):
        axis = axis_of(layer, shape, settings.axis)
        choices, top = shape[axis], (*shape[:axis], settings.top_k, *shape[axis + 1 :])
    else:
        choices, top = prod(shape[1:]), (shape[0], 1 + settings.out_max_val, settings.top_k, *[1] * (len(shape) - 3))
    require(layer, 1 <= settings.top_k <= choices, f"chooses among {choices}. Give a top_k from 1 to that.", "top_k")
    return [top], []


def _concat(layer: Layer, bottoms: Shapes) -> Inferred:
    first, axis = bottoms[0], joint_axis(layer, bottoms[0])
    require_equal(layer, bottoms, [(len(shape), shape[:axis], shape[axis + 1 :]) for shape in bottoms])
    return [(*first[:axis], sum(shape[axis] for shape in bottoms), *first[axis + 1 :])], []


def _slice(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, axis, parts = bottoms[0], joint_axis(layer, bottoms[0]), len(layer.tops)
    size, points = shape[axis], list(layer.settings.slice_point)
    require(layer, bool(points) or size % parts == 0, f"cannot cut {size} into {parts} equal parts. Give slice_point.")
    sizes = [end - start for start, end in pairwise([0, *points, size])] if points else [size // parts] * parts
    text = f"needs {parts - 1} rising slice points between 0 and {size}. Correct them."
    require(layer, len(sizes) == parts and min(sizes) > 0, text, "slice_point")
    return [(*shape[:axis], part, *shape[axis + 1 :]) for part in sizes], []


def _eltwise(layer: Layer, bottoms: Shapes) -> Inferred:
    require_equal(layer, bottoms, bottoms)
    if coefficients := layer.settings.coeff:
        require(layer, len(coefficients) == len(bottoms), "needs one coeff for each bottom, or none.", "coeff")
        require(
            layer, schema.choice(layer.settings, "operation") == "SUM", "has coeff without SUM. Remove it.", "coeff"
        )
    return bottoms[:1], []


def _flatten(layer: Layer, bottoms: Shapes) -> Inferred:
    shape = bottoms[0]
    start, end = axis_of(layer, shape, layer.settings.axis), axis_of(layer, shape, layer.settings.end_axis) + 1
    require(layer, start < end, "has its end_axis before its axis. Swap them.", "end_axis")
    return [(*shape[:start], prod(shape[start:end]), *shape[end:])], []


def _reshape(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    start = settings.axis if settings.axis >= 0 else len(shape) + settings.axis + 1
    end = len(shape) if settings.num_axes == -1 else start + settings.num_axes
    dims = list(settings.shape.dim)
    text = f"cannot reshape {show(shape)} to {dims}. Correct its shape, axis or num_axes."
    copies_exist = all(start + index < len(shape) for index, size in enumerate(dims) if size == 0)
    valid = 0 <= start <= end <= len(shape) and dims.count(-1) <= 1 and min(dims, default=0) >= -1
    require(layer, valid and copies_exist, text, "reshape_param")
    top = [*shape[:start], *(size or shape[start + index] for index, size in enumerate(dims)), *shape[end:]]
    if -1 in top:
        top[top.index(-1)] = prod(shape) // -prod(top)
    require(layer, prod(top) == prod(shape), text, "reshape_param")
    return [tuple(top)], []


def _classified(layer: Layer, bottoms: Shapes) -> Inferred:
    scores, axis = bottoms[0], class_axis(layer, bottoms[0])
    require(layer, axis > 0, f"takes axis 0 for its classes, {TIED_TO_BATCH}", "axis")
    require_equal(layer, bottoms, [prod(scores) // scores[axis], prod(bottoms[1])])
    if layer.type not in ("SoftmaxWithLoss", "Accuracy"):
        require(layer, prod(scores[2:]) == 1, "needs one label for each record. Flatten its scores.", "bottom")
    if layer.type == "Accuracy":
        text = f"has {scores[axis]} classes. Give a top_k from 1 to that."
        require(layer, 1 <= layer.settings.top_k <= scores[axis], text, "top_k")
    second = (scores[axis],) if layer.type == "Accuracy" else scores
    return [(), second][: len(layer.tops)], []


def _compared(layer: Layer, bottoms: Shapes) -> Inferred:
    require_equal(layer, bottoms, [(shape[axis_of(layer, shape, 0)], prod(shape)) for shape in bottoms[:2]])
    if layer.type == "ContrastiveLoss":
        vectors = all(prod(shape[2:]) == 1 for shape in bottoms) and prod(bottoms[2]) == bottoms[0][0]
        require(layer, vectors, "needs two vectors and one label for each record. Flatten its bottoms.", "bottom")
    return [()], []


_RULES: dict[str, Callable[[Layer, Shapes], Inferred]] = {
    **dict.fromkeys(("ReLU", "Sigmoid", "TanH", "Split", "Silence"), _unchanged),
    **dict.fromkeys(("ELU", "AbsVal", "BNLL", "Power", "Threshold"), _unchanged),
    **dict.fromkeys(("Exp", "Log"), _exponent),
    **dict.fromkeys(("EuclideanLoss", "SigmoidCrossEntropyLoss", "ContrastiveLoss"), _compared),
    **dict.fromkeys(CLASSIFIER_TYPES, _classified),
    **dict.fromkeys(("Convolution", "Deconvolution"), window_shapes.convolution),
    **dict.fromkeys(("LSTM", "RNN"), sequences.recurrent),
    **dict.fromkeys(("Scale", "Bias"), _scale),
    "Pooling": window_shapes.pooling,
    "SPP": window_shapes.pyramid_pooling,
    "Crop": window_shapes.crop,
    "Embed": sequences.embed,
    "DummyData": lambda layer, _: (dummy_shapes(layer), []),
    "PReLU": _prelu,
    "MVN": _mvn,
    "Tile": _tile,
    "Reduction": _reduction,
    "ArgMax": _argmax,
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Dropout": _dropout,
    "Softmax": _softmax,
    "BatchNorm": _batch_norm,
    "Concat": _concat,
    "Slice": _slice,
    "Eltwise": _eltwise,
    "Flatten": _flatten,
    "Reshape": _reshape,
}


def infer(layer: Layer, bottoms: Shapes, batch_size: int, time_first: bool = False) -> Inferred:
    """Infers and checks a layer's shapes. With `time_first`, the first bottom or top has its records along axis 1."""
    tops, weights = _RULES[layer.type](layer, bottoms)
    if layer.type == "Reshape" and not time_first:
        row = prod(tops[0][1:])
        whole_records = prod(bottoms[0][1:]) % row == 0 or prod(bottoms[0]) % (batch_size * row) == 0
        require(layer, whole_records, f"mixes records in {show(tops[0])}, {TIED_TO_BATCH}", "reshape_param")
    for shape in (*tops, *weights):
        empty = f"leaves nothing of its bottom of {show((*bottoms, shape)[0])}. Use larger images or a smaller kernel."
        require(layer, min(shape, default=1) > 0, empty)
        require(layer, prod(shape) < 2**31, f"needs a blob of {show(shape)}, beyond Caffe's limit. Make it smaller.")
    return tops, weights
