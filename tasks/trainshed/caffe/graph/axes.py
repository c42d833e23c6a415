"""Reads a layer's axes, and holds what the rules for its shapes share."""

from collections.abc import Sequence

from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.net import Layer

Shapes = Sequence[Shape]
Inferred = tuple[Shapes, Shapes]
"""The shapes of a layer's tops, then those of its weights."""

TIED_TO_BATCH = "which ties the net to one batch size. Keep the batch on the first axis, apart from the weights."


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


def class_axis(layer: Layer, shape: Shape) -> int:
    """Returns the class axis of the scores that a classifying loss or an Accuracy layer takes."""
    if layer.type not in ("SoftmaxWithLoss", "Accuracy"):
        return axis_of(layer, shape, 1)
    return axis_of(layer, shape, (layer.settings if layer.type == "Accuracy" else layer.fields.softmax_param).axis)


def require(layer: Layer, holds: bool, text: str, field: str = "") -> None:
    if not holds:
        raise layer.error(text, field)


def require_equal(layer: Layer, bottoms: Shapes, compared: Sequence[object]) -> None:
    text = (
        f"has bottoms of {' and '.join(map(show, bottoms))}, which do not fit together. Correct the layers before it."
    )
    require(layer, len(set(compared)) == 1, text, "bottom")


def require_images(layer: Layer, shape: Shape) -> None:
    require(layer, len(shape) == 4, f"has a bottom of {show(shape)}. Give it one with four axes.", "bottom")


def with_bias(layer: Layer, weights: Shape) -> Shapes:
    require(layer, layer.settings.num_output > 0, "needs a num_output above 0. Give one.", "num_output")
    return [weights, (layer.settings.num_output,)] if layer.settings.bias_term else [weights]
