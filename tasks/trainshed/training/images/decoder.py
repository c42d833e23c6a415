"""Turns many stored images of one column into the model's pixels, on threads that the training step does not use."""

import os
import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from trainshed.data.columns.augment import Augment, ResizedCrop
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.training.images.colors import jittered
from trainshed.training.images.rand_augment import rand_augmented
from trainshed.training.images.views import central_view, random_view, random_view_of_a_mask
from trainshed.training.interfaces import Array, Tensor

SEEDS = (5, 2)
"""The shape of an image's seeds: a pair for each random choice."""


def _cropped(
    crop: ResizedCrop | None, seeds: Tensor, part: Callable[[ResizedCrop], Tensor], whole: Callable[[], Tensor]
) -> Tensor:
    if crop is None or crop.probability == 1:
        return part(crop) if crop else whole()
    return tf.cond(tf.random.stateless_uniform((), seeds[0][::-1]) < crop.probability, lambda: part(crop), whole)


def _flipped(pixels: Tensor, augment: Augment, seeds: Tensor) -> Tensor:
    if augment.flip and augment.flip.horizontal:
        pixels = tf.image.stateless_random_flip_left_right(pixels, seeds[3])
    if augment.flip and augment.flip.vertical:
        pixels = tf.image.stateless_random_flip_up_down(pixels, seeds[4])
    return pixels


def moved_mask(mask: Tensor, field: Field, augment: Augment | None, seeds: Tensor) -> Tensor:
    """Moves a mask as `model_pixels` moves its image, given the same seeds."""
    assert augment is not None
    height, width = (side or 0 for side in field.column.shape)
    whole = tf.cast(mask[..., None], tf.float32)
    view = _cropped(
        augment.resized_crop,
        seeds,
        lambda crop: random_view_of_a_mask(whole, (height, width, 1), crop, seeds[0]),
        lambda: whole,
    )
    if augment.rand_augment:
        view = rand_augmented(view, augment.rand_augment, seeds[1], is_mask=True)
    return _flipped(tf.cast(view, tf.uint8), augment, seeds)[..., 0]


def model_pixels(image: Tensor, field: Field, augment: Augment | None = None, seeds: Tensor = None) -> Tensor:
    """Returns the uint8 pixels of one stored image, as graph operations. Without `augment`, those that are scored."""
    height, width, channels = (side or 0 for side in field.column.shape)
    shape, chosen = (height, width, channels), augment or Augment()
    is_file, is_bgr = image.dtype == tf.string, field.fitted["color"] == "bgr"

    def present() -> Tensor:
        source, crop = image[..., ::-1] if is_bgr and not is_file else image, chosen.resized_crop
        view = _cropped(
            crop, seeds, lambda crop: random_view(source, shape, crop, seeds[0]), lambda: central_view(source, shape)
        )
        if chosen.rand_augment:
            view = rand_augmented(view, chosen.rand_augment, seeds[1])
        if chosen.color_jitter:
            view = jittered(view, chosen.color_jitter, seeds[2])
        pixels = _flipped(tf.cast(view + 0.5, tf.uint8), chosen, seeds)
        return pixels[..., ::-1] if is_bgr else pixels

    return tf.cond(tf.strings.length(image) > 0, present, lambda: tf.zeros(shape, tf.uint8)) if is_file else present()


class Decoder:
    """One tf.data pipeline that serves every call, since building one takes as long as decoding a batch.

    It reads its input from variables when a result is asked for, and never ahead.
    """

    def __init__(
        self, field: Field, augment: Augment | None = None, view: Callable[..., Tensor] = model_pixels
    ) -> None:
        self._name, self._lock = field.name, threading.Lock()
        threads = tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count()
        dtype, stored = (tf.string, ()) if field.encoded else (tf.uint8, field.column.shape)

        # AutoGraph would spend seconds on code that needs none.
        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def one(image: Tensor, seeds: Tensor) -> Tensor:
            return view(image, field, augment, seeds)

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def those_given(_: Tensor) -> tf.data.Dataset:
            images, seeds = self._images.read_value(), self._seeds.read_value()
            decoded = tf.data.Dataset.from_tensor_slices((images, seeds)).map(one, threads)
            return decoded.batch(tf.shape(seeds, tf.int64)[0])

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        options.threading.private_threadpool_size = threads
        # Sums then have the same bits however many cores a worker has.
        options.threading.max_intra_op_parallelism = 1
        with tf.device("CPU"):
            self._images = tf.Variable(tf.zeros((0, *stored), dtype), False, shape=(None, *stored))
            self._seeds = tf.Variable(tf.zeros((0, *SEEDS), tf.int64), False, shape=(None, *SEEDS))
            self._results = iter(tf.data.Dataset.from_tensors(0).repeat().flat_map(those_given).with_options(options))

    def __call__(self, images: Array, seeds: Array | None = None) -> Array:
        """Takes at least one image, and if they are augmented, the seeds of each."""
        with self._lock, tf.device("CPU"):
            self._images.assign(images, read_value=False)
            self._seeds.assign(np.zeros((len(images), *SEEDS), np.int64) if seeds is None else seeds, read_value=False)
            try:
                return np.asarray(next(self._results))
            except tf.errors.InvalidArgumentError as error:
                raise InputError(
                    f"TensorFlow cannot decode an image of '{self._name}' that Pillow could. "
                    "Find it by trying tf.io.decode_jpeg on each, and save it anew."
                ) from error
