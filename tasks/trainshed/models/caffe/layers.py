"""The Caffe layers that multiply, normalise, join and cut blobs."""

from functools import reduce
from itertools import accumulate
from math import prod

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph.axes import axis_of, joint_axis, scale_axis
from trainshed.models.caffe.axis_order import Call, dense, from_caffe, held_axis, reshape, stock, to_caffe
from trainshed.training.interfaces import Tensor


def inner_product(call: Call) -> list[Tensor]:
    axis = axis_of(call.node.layer, call.shape, call.settings.axis)
    rows = prod(call.shape[:axis])
    x = reshape(call.x, call.shape, (rows, prod(call.shape[axis:])))
    kernel, *bias = call.weights
    kernel = ops.transpose(kernel) if call.settings.transpose else kernel
    return [call.as_top(dense(call, kernel, *bias)(x), (rows, kernel.shape[1]))]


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


def _terms(call: Call) -> list[Tensor]:
    """Returns a Scale or Bias layer's second bottom and weights, each in a form that broadcasts over the first."""
    axis, terms = scale_axis(call.node.layer, call.shapes), []
    for bottom, blob in zip(call.bottoms[1:], call.node.bottoms[1:], strict=True):
        spread: Shape = (*[1] * axis, *blob.shape, *[1] * (len(call.shape) - axis - len(blob.shape)))
        terms.append(
            reshape(bottom, blob.shape, spread, blob.time_first or (call.node.tops[0].time_first and axis == 1))
        )
    return terms + [call.spread(weight, axis) for weight in call.weights]


def scale(call: Call) -> list[Tensor]:
    if call.symbolic and len(call.bottoms) == 1 and len(sizes := call.node.weight_shapes[0]) == 1:
        # With a mean of 0 and a variance of 1, this layer only multiplies and adds.
        axis = held_axis(call.shape, scale_axis(call.node.layer, call.shapes))
        layer = keras.layers.BatchNormalization(axis, epsilon=0.0, center=call.settings.bias_term, trainable=False)
        return [stock(layer, call.x, [*call.weights, np.zeros(sizes, np.float32), np.ones(sizes, np.float32)])]
    factor, *added = _terms(call)
    return [reduce(ops.add, added, call.x * factor)]


def bias(call: Call) -> list[Tensor]:
    return [call.x + _terms(call)[0]]


def mvn(call: Call) -> list[Tensor]:
    settings, shape = call.settings, call.shape
    rows = (prod(shape[: (first := 1 if settings.across_channels else 2)]), prod(shape[first:]))
    x = reshape(call.x, shape, rows)
    x -= ops.mean(x, 1, keepdims=True)
    if settings.normalize_variance:
        x /= ops.sqrt(ops.mean(ops.square(x), 1, keepdims=True)) + settings.eps
    return [reshape(x, rows, shape)]


def tile(call: Call) -> list[Tensor]:
    axis = held_axis(call.shape, axis_of(call.node.layer, call.shape, call.settings.axis))
    return [ops.concatenate([call.x] * call.settings.tiles, axis)]


def reduction(call: Call) -> list[Tensor]:
    operation, x = schema.choice(call.settings, "operation"), to_caffe(call.x, call.shape)
    x = ops.abs(x) if operation == "ASUM" else ops.square(x) if operation == "SUMSQ" else x
    total = (ops.mean if operation == "MEAN" else ops.sum)(x, tuple(range(len(call.top_shape), len(call.shape))))
    return [from_caffe(total * call.settings.coeff, call.top_shape)]


def argmax(call: Call) -> list[Tensor]:
    settings, shape, x = call.settings, call.shape, ops.stop_gradient(call.x)
    axis = axis_of(call.node.layer, shape, settings.axis) if settings.HasField("axis") else None
    x = reshape(x, shape, (shape[0], prod(shape[1:]))) if axis is None else ops.moveaxis(to_caffe(x, shape), axis, -1)
    # In a tie, Caffe ranks the higher index first.
    values, places = ops.top_k(ops.flip(x, -1), settings.top_k)
    indices = x.shape[-1] - 1 - ops.cast(places, "float32")
    if axis is not None:
        return [from_caffe(ops.moveaxis(values if settings.out_max_val else indices, -1, axis), call.top_shape)]
    found = ops.concatenate([indices, values], 1) if settings.out_max_val else indices
    return [call.as_top(found, (shape[0], found.shape[1]))]


def dummy_data(call: Call) -> list[Tensor]:
    """Draws a DummyData layer's tops. The published model, which draws no random numbers, has each filler's mean."""
    fillers, tops = call.settings.data_filler or [schema.new("Filler")], []
    zeros = ops.sum(ops.zeros_like(call.records, "float32"), tuple(range(1, len(call.records.shape))))
    for number, top in enumerate(call.node.tops):
        follows = [top.per_record and axis == top.time_first for axis in range(len(top.shape))]
        seed = ops.reshape(zeros if top.per_record else ops.sum(zeros), tuple(-1 if each else 1 for each in follows))
        sizes = [1 if each else size for each, size in zip(follows, top.shape, strict=True)]
        x, filler = from_caffe(ops.tile(seed, sizes), top.shape), fillers[number % len(fillers)]
        x += {"constant": filler.value, "gaussian": filler.mean, "uniform": (filler.min + filler.max) / 2}[filler.type]
        if filler.type == "gaussian" and not call.symbolic:
            x += keras.random.normal(ops.shape(x), stddev=filler.std, seed=call.seeds)
        elif filler.type == "uniform" and not call.symbolic:
            x = keras.random.uniform(ops.shape(x), filler.min, filler.max, seed=call.seeds)
        tops.append(x)
    return tops


def concat(call: Call) -> list[Tensor]:
    axis = held_axis(call.shape, joint_axis(call.node.layer, call.shape))
    return [ops.concatenate(list(call.bottoms), axis=axis)]


def slice_(call: Call) -> list[Tensor]:
    axis = joint_axis(call.node.layer, call.shape)
    ends = list(accumulate(top.shape[axis] for top in call.node.tops))
    of_records = axis == 0 and not call.node.bottoms[0].time_first
    if of_records and not call.symbolic:
        # A batch of another size than the net declares is cut in the same proportions.
        ends = [end * tf.shape(call.x)[0] // call.shape[0] for end in ends]
    elif of_records and not call.settings.slice_point:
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
