"""Keeps convolutions of very small feature maps off oneDNN's slowest path. The model stays a stock one.

Where a padded kernel is larger than its input, as late in a ResNet on small images, oneDNN has only its reference code
for the kernel's gradient, which takes twenty times as long. Padding the input beforehand avoids that.
"""

from functools import partial

import keras
import tensorflow as tf

from trainshed.training.devices import uses_cpu_kernels
from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Tensor


def speed_up_convolutions(model: keras.Model) -> None:
    for layer in all_layers(model):
        is_plain = type(layer) is keras.layers.Conv2D and layer.data_format == "channels_last" and layer.groups == 1
        if is_plain and layer.padding == "same" and max(layer.dilation_rate) == 1:
            layer.convolution_op = partial(_convolve, layer)


def _convolve(layer: keras.layers.Conv2D, inputs: Tensor, kernel: Tensor) -> Tensor:
    sides = list(zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    is_tiny = None not in tuple(inputs.shape[1:3]) and any(size < reach for size, reach, _ in sides)
    if not (is_tiny and uses_cpu_kernels()):
        return keras.layers.Conv2D.convolution_op(layer, inputs, kernel)
    margins = [max((size - 1) // stride * stride + reach - size, 0) for size, reach, stride in sides]
    padded = tf.pad(inputs, [(0, 0), *((margin // 2, margin - margin // 2) for margin in margins), (0, 0)])
    return keras.ops.conv(padded, kernel, layer.strides)
