"""Puts a backbone between a column's values and one vector for each row, with stock operations only."""

import keras
from keras import layers, ops

from trainshed.data.pretrained.description import ImageModel, TextModel
from trainshed.errors import InputError
from trainshed.spec import Column, View
from trainshed.training.interfaces import Tensor

# Within float16's range.
_BEYOND_ANY_ACTIVATION = 1e4


def text_encoder(
    backbone: keras.Model, model: TextModel, column: Column, pad: int, pooled: bool, name: str
) -> keras.Model:
    tokens = keras.Input(column.shape, dtype="int32")
    mask = ops.cast(ops.not_equal(tokens, pad), "int32")
    given = {"token_ids": tokens, "padding_mask": mask}
    if model.family == "bert":
        vectors = backbone(given | {"segment_ids": ops.zeros_like(tokens)})["sequence_output"]
    else:
        vectors = backbone(given)
    return keras.Model(tokens, _pooled(vectors, mask, model.pooling) if pooled else vectors, name=name)


def _pooled(vectors: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "first":
        return vectors[:, 0]
    present = ops.expand_dims(ops.cast(mask, vectors.dtype), -1)
    if pooling == "max":
        # Not an addition, which Keras takes for a bias when one row has as many tokens as a vector has values.
        return ops.max(vectors * present - (1 - present) * _BEYOND_ANY_ACTIVATION, axis=1)
    return ops.sum(vectors * present, axis=1) / ops.maximum(ops.sum(present, axis=1), 1)


def image_encoder(backbone: keras.Model, model: ImageModel, column: Column, view: View, name: str) -> keras.Model:
    if view == "pyramid":
        if model.family != "resnet":
            raise InputError(f"A mask needs features of several sizes, and a {model.family} has one. Use a ResNet.")
        backbone = keras.Model(backbone.input, list(backbone.pyramid_outputs.values()), name=backbone.name)
    features = pixels = keras.Input(column.shape)
    if column.shape[-1] == 1:
        features = ops.repeat(features, 3, axis=-1)
    # A ViT has a position for each patch, and so takes one size only.
    if model.family == "vit" and column.shape[:2] != model.size:
        # The layer Resizing would pass its default, training=True, on to the dropout after it.
        features = ops.image.resize(features, model.size)
    features = backbone(layers.Rescaling(model.scale, model.offset, dtype="float32")(features))
    if view == "pooled":
        features = features[:, 0] if model.family == "vit" else layers.GlobalAveragePooling2D()(features)
    return keras.Model(pixels, features, name=name)
