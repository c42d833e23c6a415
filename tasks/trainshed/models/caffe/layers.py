"""The Caffe layers that are neither spatial (`spatial`) nor losses (`losses`)."""

from functools import reduce
from itertools import accumulate
from math import prod

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph.shapes import axis_of, joint_axis, scale_axis
from trainshed.models.caffe.axis_order import Call, from_caffe, held_axis, reshape, stock, weight_to_caffe
from trainshed.training.interfaces import Tensor


def inner_product(call: Call) -> list[Tensor]:
    axis = axis_of(call.node.layer, call.shape, call.settings.axis)
    rows = prod(call.shape[:axis])
    x = reshape(call.x, call.shape, (rows, prod(call.shape[axis:])))
    kernel, *bias = call.weights
    kernel = ops.transpose(kernel) if call.settings.transpose else kernel
    if call.symbolic:
        y = stock(keras.layers.Dense(kernel.shape[1], use_bias=bool(bias)), x, [kernel, *bias])
    else:
        y = tf.nn.bias_add(tf.matmul(x, kernel), bias[0]) if bias else tf.matmul(x, kernel)
    return [reshape(y, (rows, kernel.shape[1]), call.top_shape)]


def relu(call: Call) -> list[Tensor]:
    slope = call.settings.negative_slope
    return [ops.where(call.x > 0, call.x, call.x * slope) if slope else ops.relu(call.x)]


def softmax(call: Call) -> list[Tensor]:
    return [ops.softmax(call.x, axis=held_axis(call.shape, axis_of(call.node.layer, call.shape, call.settings.axis)))]


def dropout(call: Call) -> list[Tensor]:
    if not call.node.training or call.symbolic:
        return [call.x]
    return [keras.random.dropout(call.x, call.settings.dropout_ratio, seed=call.seeds)]


def batch_norm(call: Call) -> list[Tensor]:
    """Applies Caffe's BatchNorm.

    Caffe stores decaying sums of the means and variances, and in its third blob what to divide them by.
    """
    settings, x, shape = call.settings, call.x, call.shape
    mean_sum, variance_sum, total = call.weights
    if len(shape) == 1:
        x = ops.expand_dims(x, 1)
    channels = held_axis(shape, 1)
    others = [axis for axis in range(len(x.shape)) if axis != channels]
    stored = settings.use_global_stats if settings.HasField("use_global_stats") else not call.node.training
    if stored:
        mean, variance = (ops.divide_no_nan(sums, total) for sums in (mean_sum, variance_sum))
        if call.symbolic:
            layer = keras.layers.BatchNormalization(channels, epsilon=settings.eps, center=False, scale=False)
            return [reshape(stock(layer, x, [mean, variance]), (*shape, 1) if len(shape) == 1 else shape, shape)]
        mean, variance = (ops.expand_dims(value, others) for value in (mean, variance))
    else:
        mean = ops.mean(x, others, keepdims=True)
        variance = ops.mean(ops.square(x - mean), others, keepdims=True)
        if call.updates_statistics:
            keep, count = settings.moving_average_fraction, tf.cast(tf.size(x) // tf.size(mean), tf.float32)
            total.assign(total * keep + 1)
            mean_sum.assign(mean_sum * keep + tf.reshape(mean, [-1]))
            variance_sum.assign(variance_sum * keep + tf.reshape(variance, [-1]) * count / tf.maximum(count - 1, 1))
    y = (x - mean) * ops.rsqrt(variance + settings.eps)
    return [ops.squeeze(y, 1) if len(shape) == 1 else y]


def scale(call: Call) -> list[Tensor]:
    axis, shape = scale_axis(call.node.layer, call.shapes), call.shape
    sizes = call.shapes[1] if len(call.bottoms) > 1 else call.node.weight_shapes[0]
    if call.symbolic and len(call.bottoms) == 1 and len(sizes) == 1:
        # With a mean of 0 and a variance of 1, this layer only multiplies and adds.
        layer = keras.layers.BatchNormalization(
            held_axis(shape, axis), epsilon=0.0, center=call.settings.bias_term, trainable=False
        )
        return [stock(layer, call.x, [*call.weights, np.zeros(sizes, np.float32), np.ones(sizes, np.float32)])]
    spread: Shape = (*[1] * axis, *sizes, *[1] * (len(shape) - axis - len(sizes)))
    terms = [reshape(bottom, sizes, spread) for bottom in call.bottoms[1:]]
    for weight in call.weights:
        term = from_caffe(ops.reshape(weight_to_caffe(weight), spread), spread)
        terms.append(ops.convert_to_numpy(term) if call.symbolic else term)
    return [reduce(ops.add, terms[1:], call.x * terms[0])]


def concat(call: Call) -> list[Tensor]:
    axis = held_axis(call.shape, joint_axis(call.node.layer, call.shape))
    return [ops.concatenate(list(call.bottoms), axis=axis)]


def slice_(call: Call) -> list[Tensor]:
    axis = joint_axis(call.node.layer, call.shape)
    ends = list(accumulate(top.shape[axis] for top in call.node.tops))
    if axis == 0 and not call.symbolic:
        # A batch of another size than the net declares is cut in the same proportions.
        ends = [end * tf.shape(call.x)[0] // call.shape[0] for end in ends]
    elif axis == 0 and not call.settings.slice_point:
        return list(ops.split(call.x, len(ends), axis=0))
    before = (slice(None),) * held_axis(call.shape, axis)
    return [call.x[(*before, slice(start, end))] for start, end in zip([0, *ends], ends, strict=False)]


def eltwise(call: Call) -> list[Tensor]:
    operation, (first, second, *rest) = schema.choice(call.settings, "operation"), call.bottoms
    if operation == "PROD":
        return [reduce(ops.multiply, call.bottoms)]
    if operation == "MAX":
        # A tie's gradient goes where Caffe sends it: to the second bottom, and otherwise to the earlier one.
        return [reduce(lambda best, x: ops.where(x > best, x, best), [first, *rest], second)]
    coefficients = call.settings.coeff or [1] * len(call.bottoms)
    terms = (x if factor == 1 else x * factor for x, factor in zip(call.bottoms, coefficients, strict=True))
    return [reduce(ops.add, terms)]
