"""Trains Keras's BatchNormalization with TensorFlow's fused kernel. The model stays a stock one.

Keras spells the layer out in a dozen operations, each of which reads and writes all the activations, in float32.
"""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras.layers import BatchNormalization

from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Tensor


def fuse_batch_norms(model: keras.Model) -> None:
    for layer in all_layers(model):
        if type(layer) is BatchNormalization and not (layer.synchronized or layer.renorm) and layer.axis in (-1, 3):
            layer.call = partial(_call, layer)


def _call(layer: BatchNormalization, inputs: Tensor, training: Any = None, mask: Tensor = None) -> Tensor:
    is_plain = mask is None and len(inputs.shape) == 4 and layer.variable_dtype == "float32"
    if not (training and layer.trainable and is_plain and tf.is_tensor(inputs)):
        return BatchNormalization.call(layer, inputs, training, mask)
    channels = inputs.shape[-1]
    outputs, mean, unbiased, *_ = tf.raw_ops.FusedBatchNormV3(
        x=inputs,
        scale=layer.gamma if layer.scale else tf.ones(channels),
        offset=layer.beta if layer.center else tf.zeros(channels),
        mean=[],
        variance=[],
        epsilon=layer.epsilon,
    )
    count = tf.cast(tf.size(inputs, tf.int64) // channels, tf.float32)
    for moving, now in ((layer.moving_mean, mean), (layer.moving_variance, unbiased * ((count - 1) / count))):
        moving.assign(moving * layer.momentum + now * (1 - layer.momentum))
    return tf.cast(outputs, layer.compute_dtype)
