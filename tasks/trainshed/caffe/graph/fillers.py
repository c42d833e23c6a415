"""Implements Caffe's fillers, its weight initializers."""

from collections.abc import Sequence
from math import ceil, prod, sqrt

import numpy as np
from numpy.typing import NDArray

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Message, Shape
from trainshed.caffe.graph.net import Layer

_USUAL_VALUES = {"Scale": 1, "Bias": 0, "PReLU": 0.25}


def fillers_of(layer: Layer, shapes: Sequence[Shape]) -> list[Message]:
    """Returns the filler of each of the layer's weight blobs."""
    weights = len(shapes)
    if not weights or layer.type == "BatchNorm":
        return [schema.new("Filler")] * weights
    settings = layer.settings
    if layer.type not in _USUAL_VALUES:
        return [settings.bias_filler if len(shape) == 1 else settings.weight_filler for shape in shapes]
    factor = settings.filler if settings.HasField("filler") else schema.new("Filler", value=_USUAL_VALUES[layer.type])
    if layer.type != "Scale":
        return [factor]
    return [factor, settings.bias_filler][:weights] if len(layer.fields.bottom) == 1 else [settings.bias_filler]


def check_filler(layer: Layer, filler: Message, shape: Shape) -> None:
    problem = None
    if filler.sparse != -1 and (filler.type != "gaussian" or not shape or not 0 <= filler.sparse <= shape[0]):
        problem = "has a sparse filler that cannot work. Use gaussian, with sparse at most the number of outputs."
    elif filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        problem = "has a bilinear filler, which is for square kernels. Use another."
    elif filler.type == "gaussian" and filler.std <= 0:
        problem = "has a gaussian filler without spread. Give a std above 0."
    elif filler.type == "uniform" and filler.min > filler.max:
        problem = "has a uniform filler with min above max. Swap them."
    if problem:
        blocks = (node for node in layer.outline.descendants() if node.name.endswith("filler"))
        raise layer.error(problem, next((node.name for node in blocks if node.value_of("type") == filler.type), ""))


def fill(filler: Message, shape: Shape, random: np.random.Generator) -> NDArray[np.float32]:
    return np.asarray(_values(filler, shape, random), np.float32).reshape(shape)


def _values(filler: Message, shape: Shape, random: np.random.Generator) -> NDArray[np.floating]:
    count, (outputs, inputs) = prod(shape), (*shape, 1, 1)[:2]
    fans = {"FAN_IN": count / outputs, "FAN_OUT": count / inputs, "AVERAGE": (count / outputs + count / inputs) / 2}
    fan = fans[schema.choice(filler, "variance_norm")]
    if filler.type == "constant":
        return np.full(count, filler.value, np.float32)
    if filler.type == "bilinear":
        half = ceil(shape[3] / 2)
        ramp = 1 - np.abs(np.arange(shape[3]) / half - (2 * half - 1 - half % 2) / (2 * half))
        return np.tile(np.outer(ramp, ramp), (*shape[:2], 1, 1))
    if filler.type in ("gaussian", "msra"):
        mean, spread = (filler.mean, filler.std) if filler.type == "gaussian" else (0.0, sqrt(2 / fan))
        values = random.standard_normal(count, np.float32) * np.float32(spread) + np.float32(mean)
        return values * (random.random(count) < filler.sparse / outputs) if filler.sparse >= 0 else values
    uniform = random.random(count, np.float32)
    if filler.type == "positive_unitball":
        rows = uniform.reshape(outputs, -1)
        return np.asarray(rows / rows.sum(axis=1, keepdims=True))
    low, high = (filler.min, filler.max) if filler.type == "uniform" else (-sqrt(3 / fan), sqrt(3 / fan))
    return uniform * np.float32(high - low) + np.float32(low)
