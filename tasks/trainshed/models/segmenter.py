"""The default model for a label `mask`: a U-Net, whose way down may be a pretrained ResNet."""

from collections.abc import Sequence

import keras
from keras import layers

from trainshed.models.default_inputs import Inputs
from trainshed.spec import DataSpec
from trainshed.training.interfaces import Tensor
from trainshed.training.named_inputs import model_with_named_inputs


def _convolved(features: Tensor, filters: int, name: str, strides: int = 1) -> Tensor:
    features = layers.Conv2D(filters, 3, strides, "same", use_bias=False, name=name)(features)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(features))


def _raised(features: Tensor, like: Tensor, filters: int, name: str) -> Tensor:
    """Enlarges features to the height and width of others."""
    factor = 2 ** ((like.shape[1] - 1) // features.shape[1]).bit_length()
    factor = max(factor, 2 ** ((like.shape[2] - 1) // features.shape[2]).bit_length())
    features = layers.Conv2DTranspose(filters, factor, factor, name=name)(features)
    spare = [(0, found - wanted) for found, wanted in zip(features.shape[1:3], like.shape[1:3], strict=True)]
    return layers.Cropping2D(spare)(features) if any(extra for _, extra in spare) else features


def build(spec: DataSpec, units: Sequence[int] = (8, 16, 32, 64, 96)) -> keras.Model:
    """`units` are the filters at the image's own size, and then at each half of the size before."""
    inputs = Inputs(spec)
    name = next(name for name, column in spec.inputs.items() if column.type == "image")
    # It suits pixels of any range, as `transform` may leave them.
    pixels = layers.BatchNormalization(momentum=0.9, name="pixels")(inputs.tensors[name])
    levels = [_convolved(pixels, units[0], "down0")]
    for number, filters in enumerate(units[1 : 2 if name in spec.encoders else None], start=1):
        levels.append(_convolved(_convolved(levels[-1], filters, f"halved{number}", 2), filters, f"down{number}"))
    levels += spec.pyramid(name)(inputs.tensors[name]) if name in spec.encoders else []
    features = levels.pop()
    for number, level in reversed(list(enumerate(levels))):
        filters = units[min(number, len(units) - 1)]
        joined = layers.Concatenate()([_raised(features, level, filters, f"raised{number}"), level])
        features = _convolved(joined, filters, f"up{number}")
    scores = layers.Conv2D(spec.num_classes, 1, dtype="float32", name="classes")(features)
    return model_with_named_inputs({name: inputs.layers[name]}, scores, "segmenter")
