"""Infers the shapes of each layer type's tops and weights by Caffe's rules, and refuses settings that do not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.net import Layer

Shapes = Sequence[Shape]
Inferred = tuple[Shapes, Shapes]
"""The shapes of a layer's tops, then those of its weights."""

_TIED_TO_BATCH = "which ties the net to one batch size. Keep the batch on the first axis, apart from the weights."


@dataclass(frozen=True)
class Window:
    """A convolution's or a pooling's geometry, by spatial axis."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape


def axis_of(layer: Layer, shape: Shape, axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise layer.error(f"uses axis {axis} of a blob of {show(shape)}. Choose an axis that it has.", "axis")
    return axis % len(shape)


def joint_axis(layer: Layer, shape: Shape) -> int:
    """Returns a Concat or Slice layer's axis, from `axis` or the legacy `concat_dim` or `slice_dim`."""
    old = f"{layer.type.lower()}_dim"
    if layer.settings.HasField(old) and layer.settings.HasField("axis"):
        raise layer.error(f"has both axis and {old}. Keep axis.", old)
    return axis_of(layer, shape, getattr(layer.settings, old if layer.settings.HasField(old) else "axis"))


def scale_axis(layer: Layer, bottoms: Shapes) -> int:
    scalar = not bottoms[1] if len(bottoms) > 1 else layer.settings.num_axes == 0
    return 0 if scalar else axis_of(layer, bottoms[0], layer.settings.axis)


def window(layer: Layer, space: Shape) -> Window:
    settings = layer.settings

    def sizes(field: str, default: int) -> Shape:
        written = getattr(settings, field)
        values = tuple(written) if layer.type == "Convolution" else (written,) * settings.HasField(field)
        pair = [f"{field.removesuffix('_size')}_{side}" for side in "hw"] if field != "dilation" else []
        if any(map(settings.HasField, pair)):
            # Only a convolution's padding may leave one side out.
            whole = all(map(settings.HasField, pair)) or (layer.type, field) == ("Convolution", "pad")
            if values or len(space) != 2 or not whole:
                raise layer.error(f"needs either {field} or, in two dimensions, both {' and '.join(pair)}.", field)
            values = tuple(getattr(settings, name) for name in pair)
        if len(values) not in (0, 1, len(space)):
            raise layer.error(f"has {len(values)} values of {field}. Give 1 or {len(space)}.", field)
        values = values if len(values) > 1 else (values or (default,)) * len(space)
        if field != "pad" and not all(values):
            raise layer.error(f"needs a {field} above 0. Give one.", field)
        return values

    stride, pad = sizes("stride", 1), sizes("pad", 0)
    if layer.type == "Convolution":
        return Window(sizes("kernel_size", 0), stride, pad, sizes("dilation", 1))
    if not settings.global_pooling:
        return Window(sizes("kernel_size", 0), stride, pad, (1, 1))
    if any(map(settings.HasField, ("kernel_size", "kernel_h", "kernel_w"))) or any(pad) or stride != (1, 1):
        raise layer.error("pools globally. Remove its kernel, stride and pad.", "global_pooling")
    return Window(space, stride, pad, (1, 1))


def _require(layer: Layer, holds: bool, text: str, field: str = "") -> None:
    if not holds:
        raise layer.error(text, field)


def _require_equal(layer: Layer, bottoms: Shapes, compared: Sequence[object]) -> None:
    text = (
        f"has bottoms of {' and '.join(map(show, bottoms))}, which do not fit together. Correct the layers before it."
    )
    _require(layer, len(set(compared)) == 1, text, "bottom")


def _require_images(layer: Layer, shape: Shape) -> None:
    _require(layer, len(shape) == 4, f"has a bottom of {show(shape)}. Give it one with four axes.", "bottom")


def _with_bias(layer: Layer, weights: Shape) -> Shapes:
    _require(layer, layer.settings.num_output > 0, "needs a num_output above 0. Give one.", "num_output")
    return [weights, (layer.settings.num_output,)] if layer.settings.bias_term else [weights]


def _convolution(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    _require_equal(layer, bottoms, bottoms)
    _require(layer, len(layer.tops) == len(bottoms), "needs one top for each bottom. Pair them up.", "top")
    axis = axis_of(layer, shape, settings.axis)
    _require(layer, axis > 0, f"takes axis 0 for its channels, {_TIED_TO_BATCH}", "axis")
    channels, space = shape[axis], shape[axis + 1 :]
    _require(layer, 1 <= len(space) <= 3, f"convolves {len(space)} axes of {show(shape)}. Give it 1 to 3.", "bottom")
    group, outputs = settings.group, settings.num_output
    even = group and channels % group == 0 and outputs % group == 0
    _require(layer, even, f"has {channels} inputs and {outputs} outputs. Choose a group that divides both.", "group")
    at = window(layer, space)
    sides = zip(space, at.kernel, at.stride, at.pad, at.dilation, strict=True)
    out = [(size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in sides]
    return [(*shape[:axis], outputs, *out)] * len(bottoms), _with_bias(layer, (outputs, channels // group, *at.kernel))


def _pooling(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, method = bottoms[0], schema.choice(layer.settings, "pool")
    _require_images(layer, shape)
    _require(layer, len(layer.tops) == 1 or method == "MAX", "has two tops, which only MAX gives. Remove one.", "top")
    at, out = window(layer, shape[2:]), []
    _require(layer, method != "STOCHASTIC" or not any(at.pad), "pads a STOCHASTIC pooling. Remove pad.", "pad")
    for size, kernel, stride, pad in zip(shape[2:], at.kernel, at.stride, at.pad, strict=True):
        _require(layer, pad < kernel, "has a pad as large as its kernel. Lower it.", "pad")
        round_up = stride - 1 if schema.choice(layer.settings, "round_mode") == "CEIL" else 0
        count = (size + 2 * pad - kernel + round_up) // stride + 1
        if any(at.pad) and (count - 1) * stride >= size + pad:
            count -= 1
        _require(
            layer, (count - 1) * stride < size + pad, "has a window outside its input. Lower its stride.", "stride"
        )
        out.append(count)
    return [(*shape[:2], *out)] * len(layer.tops), []


def _inner_product(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    axis = axis_of(layer, shape, settings.axis)
    _require(layer, axis > 0, f"sums over axis 0, {_TIED_TO_BATCH}", "axis")
    weights = (settings.num_output, prod(shape[axis:]))
    return [(*shape[:axis], settings.num_output)], _with_bias(layer, weights[::-1] if settings.transpose else weights)


def _unchanged(layer: Layer, bottoms: Shapes) -> Inferred:
    return [bottoms[0]] * len(layer.tops), []


def _lrn(layer: Layer, bottoms: Shapes) -> Inferred:
    _require_images(layer, bottoms[0])
    _require(layer, layer.settings.local_size % 2, "has an even local_size. Give an odd one.", "local_size")
    return bottoms, []


def _dropout(layer: Layer, bottoms: Shapes) -> Inferred:
    _require(layer, 0 <= layer.settings.dropout_ratio < 1, "needs a dropout_ratio from 0 to below 1.", "dropout_ratio")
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
        _require_equal(layer, bottoms, [factor, shape[axis : axis + len(factor)]])
    else:
        fits = -1 <= settings.num_axes <= len(shape) - axis
        _require(layer, fits, f"has a num_axes that {show(shape)} does not allow. Lower it.", "num_axes")
        factor = shape[axis:] if settings.num_axes == -1 else shape[axis : axis + settings.num_axes]
    weights = [factor] * ((len(bottoms) == 1) + settings.bias_term)
    _require(layer, not (weights and factor and axis == 0), f"has weights along axis 0, {_TIED_TO_BATCH}", "axis")
    return [shape], weights


def _concat(layer: Layer, bottoms: Shapes) -> Inferred:
    first, axis = bottoms[0], joint_axis(layer, bottoms[0])
    _require_equal(layer, bottoms, [(len(shape), shape[:axis], shape[axis + 1 :]) for shape in bottoms])
    return [(*first[:axis], sum(shape[axis] for shape in bottoms), *first[axis + 1 :])], []


def _slice(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, axis, parts = bottoms[0], joint_axis(layer, bottoms[0]), len(layer.tops)
    size, points = shape[axis], list(layer.settings.slice_point)
    _require(layer, bool(points) or size % parts == 0, f"cannot cut {size} into {parts} equal parts. Give slice_point.")
    sizes = [end - start for start, end in pairwise([0, *points, size])] if points else [size // parts] * parts
    text = f"needs {parts - 1} rising slice points between 0 and {size}. Correct them."
    _require(layer, len(sizes) == parts and min(sizes) > 0, text, "slice_point")
    return [(*shape[:axis], part, *shape[axis + 1 :]) for part in sizes], []


def _eltwise(layer: Layer, bottoms: Shapes) -> Inferred:
    _require_equal(layer, bottoms, bottoms)
    if coefficients := layer.settings.coeff:
        _require(layer, len(coefficients) == len(bottoms), "needs one coeff for each bottom, or none.", "coeff")
        _require(
            layer, schema.choice(layer.settings, "operation") == "SUM", "has coeff without SUM. Remove it.", "coeff"
        )
    return bottoms[:1], []


def _flatten(layer: Layer, bottoms: Shapes) -> Inferred:
    shape = bottoms[0]
    start, end = axis_of(layer, shape, layer.settings.axis), axis_of(layer, shape, layer.settings.end_axis) + 1
    _require(layer, start < end, "has its end_axis before its axis. Swap them.", "end_axis")
    return [(*shape[:start], prod(shape[start:end]), *shape[end:])], []


def _reshape(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    start = settings.axis if settings.axis >= 0 else len(shape) + settings.axis + 1
    end = len(shape) if settings.num_axes == -1 else start + settings.num_axes
    dims = list(settings.shape.dim)
    text = f"cannot reshape {show(shape)} to {dims}. Correct its shape, axis or num_axes."
    copies_exist = all(start + index < len(shape) for index, size in enumerate(dims) if size == 0)
    valid = 0 <= start <= end <= len(shape) and dims.count(-1) <= 1 and min(dims, default=0) >= -1
    _require(layer, valid and copies_exist, text, "reshape_param")
    top = [*shape[:start], *(size or shape[start + index] for index, size in enumerate(dims)), *shape[end:]]
    if -1 in top:
        top[top.index(-1)] = prod(shape) // -prod(top)
    _require(layer, prod(top) == prod(shape), text, "reshape_param")
    return [tuple(top)], []


def class_axis(layer: Layer, shape: Shape) -> int:
    """Returns the class axis of the scores that a SoftmaxWithLoss or Accuracy layer takes."""
    return axis_of(layer, shape, (layer.settings if layer.type == "Accuracy" else layer.fields.softmax_param).axis)


def _classified(layer: Layer, bottoms: Shapes) -> Inferred:
    scores, axis = bottoms[0], class_axis(layer, bottoms[0])
    _require(layer, axis > 0, f"takes axis 0 for its classes, {_TIED_TO_BATCH}", "axis")
    _require_equal(layer, bottoms, [prod(scores) // scores[axis], prod(bottoms[1])])
    if layer.type == "Accuracy":
        text = f"has {scores[axis]} classes. Give a top_k from 1 to that."
        _require(layer, 1 <= layer.settings.top_k <= scores[axis], text, "top_k")
    second = (scores[axis],) if layer.type == "Accuracy" else scores
    return [(), second][: len(layer.tops)], []


def _compared(layer: Layer, bottoms: Shapes) -> Inferred:
    _require_equal(layer, bottoms, [(shape[axis_of(layer, shape, 0)], prod(shape)) for shape in bottoms[:2]])
    if layer.type == "ContrastiveLoss":
        vectors = all(prod(shape[2:]) == 1 for shape in bottoms) and prod(bottoms[2]) == bottoms[0][0]
        _require(layer, vectors, "needs two vectors and one label for each record. Flatten its bottoms.", "bottom")
    return [()], []


_RULES: dict[str, Callable[[Layer, Shapes], Inferred]] = {
    **dict.fromkeys(("ReLU", "Sigmoid", "TanH", "Split", "Silence"), _unchanged),
    **dict.fromkeys(("EuclideanLoss", "SigmoidCrossEntropyLoss", "ContrastiveLoss"), _compared),
    **dict.fromkeys(("Accuracy", "SoftmaxWithLoss"), _classified),
    "Convolution": _convolution,
    "Pooling": _pooling,
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Dropout": _dropout,
    "Softmax": _softmax,
    "BatchNorm": _batch_norm,
    "Scale": _scale,
    "Concat": _concat,
    "Slice": _slice,
    "Eltwise": _eltwise,
    "Flatten": _flatten,
    "Reshape": _reshape,
}


def infer(layer: Layer, bottoms: Shapes, batch_size: int) -> Inferred:
    tops, weights = _RULES[layer.type](layer, bottoms)
    if layer.type == "Reshape":
        row = prod(tops[0][1:])
        whole_records = prod(bottoms[0][1:]) % row == 0 or prod(bottoms[0]) % (batch_size * row) == 0
        _require(layer, whole_records, f"mixes records in {show(tops[0])}, {_TIED_TO_BATCH}", "reshape_param")
    for shape in (*tops, *weights):
        empty = f"leaves nothing of its bottom of {show(bottoms[0])}. Use larger images or a smaller kernel."
        _require(layer, min(shape, default=1) > 0, empty)
        _require(layer, prod(shape) < 2**31, f"needs a blob of {show(shape)}, beyond Caffe's limit. Make it smaller.")
    return tops, weights
