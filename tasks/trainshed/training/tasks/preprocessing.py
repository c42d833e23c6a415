"""Transforms of images and tables, as graph operations for the loop and as stock layers for the published model."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.recipe import Transform
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError
from trainshed.training.interfaces import Batch, Tensor


def unchanged(batch: Batch, training: bool) -> Batch:
    return batch


class TableFeed:
    """Standardises each numeric feature to a mean of 0 and a standard deviation of 1 over the training split."""

    def __init__(self, prepared: Prepared) -> None:
        self._mean, self._std = prepared.mean, prepared.std
        self.shape = self.stored_shape = self._mean.shape

    def __call__(self, batch: Batch, training: bool) -> Batch:
        return {"features": (batch["features"] - self._mean) / self._std, "label": batch["label"]}

    def layers(self) -> list[keras.layers.Layer]:
        variance = np.square(self._std)
        return [keras.layers.Normalization(mean=self._mean, variance=variance, name="input_scale", dtype="float32")]


class ImageFeed:
    """Subtracts the mean, scales, crops and mirrors. Outside training the crop is central and nothing is mirrored."""

    def __init__(self, transform: Transform, prepared: Prepared) -> None:
        self._transform = transform
        self.stored_shape = tuple(int(size or 0) for size in prepared.manifest.columns["image"].shape)
        height, width, channels = self.stored_shape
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

    def __call__(self, batch: Batch, training: bool) -> Batch:
        images = tf.cast(batch["image"], tf.float32)
        if self._mean is not None:
            images -= np.asarray(self._mean, np.float32)
        images *= self._transform.scale
        for axis, slack in enumerate(self._slack, start=1):
            if slack:
                images = self._cropped(images, axis, slack, batch["random"][:, axis - 1] if training else None)
        if training and self._transform.mirror:
            images = tf.where(batch["random"][:, 2, None, None, None] < 0.5, tf.reverse(images, [2]), images)
        return {"image": images, "label": batch["label"]}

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
