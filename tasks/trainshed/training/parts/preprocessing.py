"""Transforms of images and tables, as graph operations for the loop and as stock layers for the published model."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.recipe import Recipe, Transform
from trainshed.data.columns.augment import augments_of, moves_with
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import FEATURES, IMAGE, LABEL
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.training.images.mixup import Mixer
from trainshed.training.interfaces import Batch, Tensor


class Preprocessing:
    """The default `Feed`. It casts each input to float32 or int32, transforms `image` and `features`, and mixes up."""

    def __init__(self, recipe: Recipe, prepared: Prepared) -> None:
        schema, self._transforms = prepared.schema, dict[str, ImageTransform | Standardisation]()
        stored = schema.stored_columns
        if schema.model_takes == "packed":
            stored[FEATURES] = Column(prepared.packer.mean.shape, prepared.packer.dtype, "vector")
            self._transforms[FEATURES] = Standardisation(prepared)
        if IMAGE in stored:
            self._transforms[IMAGE] = ImageTransform(recipe.transform, prepared)
        length = recipe.train.sequence_length
        self._stored = {key: _as_given(stored[key], length) for key in schema.input_keys.values()}
        self._mirrors_mask = recipe.transform.mirror and moves_with(schema) == IMAGE
        self._mixer = Mixer.of(augments_of(recipe, schema))

    def published_column(self, key: str) -> Column:
        return self._stored[key]

    def column(self, key: str) -> Column:
        """Returns an input as the model gets it."""
        stored, transform = self._stored[key], self._transforms.get(key)
        return replace(stored, shape=transform.shape, dtype="float32") if transform else stored

    def __call__(self, batch: Batch, training: bool) -> Batch:
        given = {key: tf.cast(batch[key], column.dtype) for key, column in self._stored.items()}
        transformed = {
            key: each(given[key], batch["random"] if training else None) for key, each in self._transforms.items()
        }
        fed = {**batch, **given, **transformed}
        if training and self._mirrors_mask:
            fed[LABEL] = _mirrored(batch[LABEL], batch["random"])
        return self._mixer(fed) if training and self._mixer else fed

    def layers(self, key: str) -> list[keras.layers.Layer]:
        return self._transforms[key].layers() if key in self._transforms else []


def _as_given(stored: Column, sequence_length: int) -> Column:
    dtype = "float32" if stored.type == "image" else stored.dtype if stored.dtype.startswith("float") else "int32"
    return replace(stored, shape=tuple(size or sequence_length for size in stored.shape), dtype=dtype)


def _mirrored(images: Tensor, random: Tensor) -> Tensor:
    """Mirrors every other image or mask, by each row's own random number."""
    return tf.where(random[(slice(None), 2, *[None] * (images.shape.rank - 1))] < 0.5, tf.reverse(images, [2]), images)


class Standardisation:
    """Brings each numeric feature to a mean of 0 and a standard deviation of 1 over the training split."""

    def __init__(self, prepared: Prepared) -> None:
        self._mean, self._std = prepared.packer.mean, prepared.packer.std
        self.shape = self._mean.shape

    def __call__(self, features: Tensor, random: Tensor | None) -> Tensor:
        return tf.cast((features - self._mean) / self._std, tf.float32)

    def layers(self) -> list[keras.layers.Layer]:
        if self._mean.dtype == np.float32:
            variance = np.square(self._std)
            return [keras.layers.Normalization(mean=self._mean, variance=variance, name="input_scale", dtype="float32")]
        # Normalization would round the mean to float32, and has a floor under the deviation.
        shift, scale = (-self._mean / self._std).tolist(), (1 / self._std).tolist()
        return [keras.layers.Rescaling(scale, shift, name="input_scale", dtype="float64")]


class ImageTransform:
    """Subtracts the mean, scales, crops and mirrors. Outside training the crop is central and nothing is mirrored."""

    def __init__(self, transform: Transform, prepared: Prepared) -> None:
        self._transform = transform
        height, width, channels = (int(size or 0) for size in prepared.manifest.columns[IMAGE].shape)
        self.shape = (*(transform.crop or (height, width)), channels)
        self._slack = (height - self.shape[0], width - self.shape[1])
        if min(self._slack) < 0:
            raise InputError(f"transform.crop {transform.crop} exceeds the images' {height}x{width}. Make it smaller.")
        self._mean = self._mean_of(prepared)

    def _mean_of(self, prepared: Prepared) -> Any:
        mean, channels = self._transform.mean, self.shape[2]
        if mean is None or isinstance(mean, str):
            return mean and (prepared.mean if mean == "pixel" else prepared.mean.mean(axis=(0, 1), dtype=np.float64))
        if len(mean) not in (1, channels):
            raise InputError(
                f"transform.mean has {len(mean)} values. Give one, or one for each of {channels} channels."
            )
        return np.broadcast_to(mean, channels)

    def __call__(self, images: Tensor, random: Tensor | None) -> Tensor:
        if self._mean is not None:
            images -= np.asarray(self._mean, np.float32)
        images *= self._transform.scale
        for axis, slack in enumerate(self._slack, start=1):
            if slack:
                images = self._cropped(images, axis, slack, None if random is None else random[:, axis - 1])
        if random is not None and self._transform.mirror:
            images = _mirrored(images, random)
        return images

    def _cropped(self, images: Tensor, axis: int, slack: int, random: Tensor | None) -> Tensor:
        window = tf.range(self.shape[axis - 1])
        if random is None:
            return tf.gather(images, window + slack // 2, axis=axis)
        offsets = tf.minimum(tf.cast(random * (slack + 1), tf.int32), slack)
        return tf.gather(images, offsets[:, None] + window, axis=axis, batch_dims=1)

    def layers(self) -> list[keras.layers.Layer]:
        layers = []
        if self._mean is not None:
            axis = (1, 2, 3) if self._mean.ndim == 3 else -1
            layers.append(
                keras.layers.Normalization(
                    axis, mean=self._mean, variance=np.ones_like(self._mean), name="input_mean", dtype="float32"
                )
            )
        if self._transform.scale != 1:
            layers.append(keras.layers.Rescaling(self._transform.scale, name="input_scale", dtype="float32"))
        if any(self._slack):
            margins = tuple((slack // 2, slack - slack // 2) for slack in self._slack)
            layers.append(keras.layers.Cropping2D(margins, name="input_crop", dtype="float32"))
        return layers
