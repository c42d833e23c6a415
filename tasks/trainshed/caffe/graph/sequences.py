"""Embed and the recurrent layers, and the blobs around them, which have time on axis 0 and the records on axis 1."""

from collections.abc import Sequence
from math import prod

from trainshed.caffe.formats.layer_types import CLASSIFIER_TYPES, RECURRENT_STATES
from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.axes import (
    Inferred,
    Shapes,
    axis_of,
    class_axis,
    joint_axis,
    require,
    require_equal,
    scale_axis,
    with_bias,
)
from trainshed.caffe.graph.net import Layer, Net

_ON_IMAGES = ("Pooling", "LRN", "SPP", "MVN", "BatchNorm", "Crop", "ContrastiveLoss")


def embed(layer: Layer, bottoms: Shapes) -> Inferred:
    settings = layer.settings
    require(layer, settings.input_dim > 0, "needs an input_dim above 0. Give one.", "input_dim")
    return [(*bottoms[0], settings.num_output)], with_bias(layer, (settings.input_dim, settings.num_output))


def exposed_states(layer: Layer) -> int:
    return RECURRENT_STATES[layer.type] if layer.settings.expose_hidden else 0


def has_static_input(layer: Layer) -> bool:
    return len(layer.fields.bottom) - exposed_states(layer) == 3


def recurrent(layer: Layer, bottoms: Shapes) -> Inferred:
    """Infers an LSTM's or RNN's shapes. Its weights are, as in Caffe: input, bias, static input, state, RNN output."""
    units, exposed, given = layer.settings.num_output, exposed_states(layer), bottoms[0]
    require(layer, units > 0, "needs a num_output above 0. Give one.", "num_output")
    counted = len(bottoms) - exposed in (2, 3) and len(layer.tops) == 1 + exposed
    states = f", and then {exposed} more bottoms and tops for expose_hidden" * bool(exposed)
    require(layer, counted, f"needs an input, its continuation markers, at most a static input, and one top{states}.")
    require_equal(layer, bottoms[:2], [given[:2], bottoms[1], (*given, 0)[:2]])
    static, state = bottoms[2 : 2 + has_static_input(layer)], (1, given[1], units)
    require_equal(layer, bottoms, [given[1:2], *(shape[:1] for shape in static)])
    require_equal(layer, bottoms, [state, *bottoms[len(bottoms) - exposed :]])
    gates = 4 * units if layer.type == "LSTM" else units
    weights: list[Shape] = [(gates, prod(given[2:])), (gates,), *((gates, prod(shape[1:])) for shape in static)]
    weights += [(gates, units), *([(units, units), (units,)] if layer.type == "RNN" else [])]
    return [(*given[:2], units), *[state] * exposed], weights


def _sequence_bottoms(layer: Layer) -> list[str]:
    return [name for place, name in enumerate(layer.fields.bottom) if place != 2 or not has_static_input(layer)]


def read_as_sequences(net: Net) -> set[str]:
    """Returns the names of the blobs that lead to a recurrent layer with time first. Not every layer declares that."""
    names: set[str] = set()
    for layer in reversed(net.layers):
        if layer.type in RECURRENT_STATES:
            names.update(_sequence_bottoms(layer))
        elif names.intersection(layer.tops) and not _adds_time(layer):
            names.update(layer.fields.bottom[: None if layer.type in ("Concat", "Eltwise") else 1])
    return names


def _adds_time(layer: Layer) -> bool:
    return layer.type == "Reshape" and layer.settings.axis == 0 and list(layer.settings.shape.dim[:1]) == [1]


def _mixes_records(layer: Layer, bottoms: Shapes, weights: Shapes) -> bool:
    kind, shape = layer.type, bottoms[0]
    if kind in ("InnerProduct", "Convolution", "Deconvolution", "Reduction"):
        axis = axis_of(layer, shape, layer.settings.axis)
        return axis == 1 or (axis == 0 and kind != "Reduction")
    if kind in ("Scale", "Bias"):
        return any(weights) and scale_axis(layer, bottoms) < 2
    if kind in ("Concat", "Slice"):
        return joint_axis(layer, shape) == 1
    if kind in ("Softmax", "Tile", "ArgMax"):
        is_whole = kind == "ArgMax" and not layer.settings.HasField("axis")
        return is_whole or axis_of(layer, shape, layer.settings.axis) == 1
    if kind in CLASSIFIER_TYPES:
        return class_axis(layer, shape) == 1
    return kind in _ON_IMAGES or (kind == "PReLU" and any(weights))


def gives_time_first(
    layer: Layer, bottoms: Shapes, time_first: Sequence[bool], inferred: Inferred, wanted: set[str]
) -> bool:
    """Returns whether a layer's tops have time first, given whether its bottoms do. Refuses what would mix records."""
    (tops, weights), names = inferred, list(layer.fields.bottom)
    if layer.type in RECURRENT_STATES:
        for name, found in zip(names, time_first, strict=True):
            remedy = "Give it from CoSData with transpose, or from an Input of time, records and values."
            text = f"reads '{name}', whose records are not along the axis that it takes for them. {remedy}"
            require(layer, found == (name in _sequence_bottoms(layer)), text, "bottom")
        return True
    if not time_first[0]:
        return _adds_time(layer) and layer.tops[0] in wanted and tops[0][1:2] == bottoms[0][:1]
    shape, mixing = bottoms[0], f"mixes the records of {show(bottoms[0])}, which are along axis 1. Work on axis 2."
    require(layer, not _mixes_records(layer, bottoms, weights), mixing, "axis")
    if layer.type in ("Reshape", "Flatten"):
        require(layer, tops[0][:2] == shape[:2] or tops[0][:1] == (prod(shape[:2]),), mixing)
        return tops[0][:2] == shape[:2]
    return True
