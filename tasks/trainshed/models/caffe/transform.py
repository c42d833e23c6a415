"""Applies a data layer's transform_param to a top's stored values."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats.weight_files import Array
from trainshed.caffe.graph.data_layer import DataLayer
from trainshed.caffe.graph.data_tops import Top, Transform
from trainshed.training.interfaces import Tensor


class Transformer:
    """Subtracts the mean, crops, mirrors and scales, as Caffe's data layer does."""

    def __init__(self, data: DataLayer, top: Top, mean: Array | None) -> None:
        """Checks and keeps the mean to subtract. `mean` is the mean file's content, with channels first."""
        self._settings, self._stored = top.transform, top.as_image
        self._is_pixels = bool(top.pixels)
        self._mean: Array | None = (
            np.array(top.transform.mean_values, np.float32) if top.transform.mean_values else None
        )
        if mean is not None:
            data.check_mean(mean.shape, self._stored)
            self._mean = np.ascontiguousarray(mean.transpose(1, 2, 0))

    def __call__(self, values: Tensor, random: Tensor | None = None) -> Tensor:
        """Transforms records: a random crop and mirror given the loop's `random` numbers, else a centre crop."""
        if self._is_pixels:
            return self._of_images(values, random)
        if self._settings == Transform():
            return values
        images = ops.transpose(ops.reshape(values, (-1, self._stored[2], *self._stored[:2])), (0, 2, 3, 1))
        return ops.transpose(self._of_images(images, random), (0, 3, 1, 2))

    def _of_images(self, image: Tensor, random: Tensor | None) -> Tensor:
        settings = self._settings
        if not keras.backend.is_keras_tensor(image):
            image = tf.ensure_shape(image, (None, *self._stored))
        x = ops.cast(image, "float32")
        # Before cropping and mirroring: each pixel loses the mean of the place where it was stored.
        if self._mean is not None:
            x = x - self._mean
        for axis, size in enumerate(self._stored[:2], 1) if settings.crop_size else ():
            spare = size - settings.crop_size
            if random is None:
                x = x[(*[slice(None)] * axis, slice(spare // 2, spare // 2 + settings.crop_size))]
            elif spare:
                starts = tf.minimum(tf.cast(random[:, axis - 1] * (spare + 1), tf.int32), spare)
                x = tf.gather(x, starts[:, None] + tf.range(settings.crop_size), axis=axis, batch_dims=1)
        if settings.mirror and random is not None:
            x = tf.where(random[:, 2, None, None, None] < 0.5, tf.reverse(x, [2]), x)
        return x if settings.scale == 1 else x * settings.scale
