"""Keeps convolutions off oneDNN's reference code, which is up to 300 times slower. The model stays a stock one.

With AVX2, TensorFlow falls back on it for a batch of one record, and for the kernel's gradient where a padded kernel is
larger than its input, as late in a ResNet on small images.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras.layers import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose

from trainshed.training.devices import uses_cpu_kernels
from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Tensor


def speed_up_convolutions(model: keras.Model) -> None:
    for layer in all_layers(model):
        if type(layer) in (Conv1D, Conv2D, Conv3D) and layer.data_format == "channels_last" and layer.groups == 1:
            layer.convolution_op = partial(_convolve, layer)
        elif type(layer) in (Conv1DTranspose, Conv2DTranspose, Conv3DTranspose):
            layer.call = partial(never_alone, partial(type(layer).call, layer))


def never_alone(convolve: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Convolves a batch, padding one of a single record to two, which keeps oneDNN off its reference code."""
    if inputs.shape[0] not in (None, 1) or not uses_cpu_kernels():
        return convolve(inputs)
    rows = inputs.shape[0] or tf.shape(inputs)[0]
    padded = tf.pad(inputs, [(0, tf.cast(rows == 1, tf.int32)), *[(0, 0)] * (len(inputs.shape) - 1)])
    outputs = convolve(tf.ensure_shape(padded, (None, *inputs.shape[1:])))
    return tf.ensure_shape(outputs[:rows], (inputs.shape[0], *outputs.shape[1:]))


def _convolve(layer: Any, inputs: Tensor, kernel: Tensor) -> Tensor:
    space = tuple(inputs.shape[1:-1])
    sides = list(zip(space, layer.kernel_size, layer.strides, strict=True))
    is_tiny = None not in space and any(size < reach for size, reach, _ in sides)
    if not (is_tiny and layer.padding == "same" and max(layer.dilation_rate) == 1 and uses_cpu_kernels()):
        return never_alone(lambda given: type(layer).convolution_op(layer, given, kernel), inputs)
    margins = [max((size - 1) // stride * stride + reach - size, 0) for size, reach, stride in sides]
    padded = tf.pad(inputs, [(0, 0), *((margin // 2, margin - margin // 2) for margin in margins), (0, 0)])
    return never_alone(lambda given: keras.ops.conv(given, kernel, layer.strides), padded)
