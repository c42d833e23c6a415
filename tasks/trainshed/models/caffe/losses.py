"""The layers that score a batch: the losses and Accuracy."""

from math import prod

import numpy as np
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats import schema
from trainshed.caffe.graph.axes import class_axis
from trainshed.models.caffe.axis_order import Call, held_axis, to_caffe
from trainshed.training.interfaces import Tensor

# Caffe floors a probability at the smallest float before taking its logarithm.
_LARGEST_LOG_LOSS = float(-np.log(np.finfo(np.float32).tiny))


def softmax_loss(call: Call) -> list[Tensor]:
    axis = class_axis(call.node.layer, call.shape)
    scores, labels, valid = _cases(call, axis)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores)
    losses = _reported_as(tf.minimum(losses, _LARGEST_LOG_LOSS), losses)
    outer = tf.cast(prod(_sizes(call, 0)[:axis]), tf.float32)
    loss = tf.reduce_sum(losses * valid) / _normalizer(call, valid, outer, "VALID")
    if len(call.node.tops) == 1:
        return [loss]
    return [loss, tf.stop_gradient(tf.nn.softmax(call.x, axis=held_axis(call.shape, axis)))]


def accuracy(call: Call) -> list[Tensor]:
    scores, labels, valid = _cases(call, class_axis(call.node.layer, call.shape))
    classes = scores.shape[1]
    own = tf.gather(scores, labels[:, None], batch_dims=1)
    # In a tie, Caffe 1.0 ranks the higher class first.
    ahead = (scores > own) | ((scores == own) & (tf.range(classes) > labels[:, None]))
    ranked = tf.reduce_sum(tf.cast(ahead, tf.int32), axis=1) < call.settings.top_k
    hits = valid * tf.cast(ranked & ~tf.math.is_nan(own[:, 0]), tf.float32)
    tops = [tf.math.divide_no_nan(tf.reduce_sum(hits), tf.reduce_sum(valid))]
    if len(call.node.tops) > 1:
        tops.append(tf.math.divide_no_nan(*(tf.math.unsorted_segment_sum(x, labels, classes) for x in (hits, valid))))
    return tops


def euclidean_loss(call: Call) -> list[Tensor]:
    return [tf.reduce_sum(tf.square(_flat(call, 0) - _flat(call, 1))) / (2 * tf.maximum(_rows(call.x), 1))]


def sigmoid_cross_entropy_loss(call: Call) -> list[Tensor]:
    scores, targets = _flat(call, 0), tf.stop_gradient(_flat(call, 1))
    valid = _valid(call, tf.cast(targets, tf.int32))
    losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, scores)
    return [tf.reduce_sum(losses * valid) / _normalizer(call, valid, _rows(call.x), "BATCH_SIZE")]


def contrastive_loss(call: Call) -> list[Tensor]:
    squares = tf.reduce_sum(tf.square(_flat(call, 0) - _flat(call, 1)), axis=1)
    if call.settings.legacy_version:
        apart = tf.nn.relu(call.settings.margin - squares)
    else:
        distance = tf.sqrt(tf.stop_gradient(squares))
        shortfall = tf.nn.relu(call.settings.margin - distance)
        # Caffe's gradient adds 1e-4 to the distance, which keeps it finite for equal vectors.
        apart = _reported_as(tf.square(shortfall), -squares * shortfall / (distance + 1e-4))
    similar = tf.cast(tf.reshape(call.bottoms[2], [-1]), tf.int32) != 0
    return [tf.reduce_sum(tf.where(similar, squares, apart)) / (2 * tf.maximum(_rows(call.x), 1))]


def hinge_loss(call: Call) -> list[Tensor]:
    scores, labels, _ = _cases(call, 1)
    margins = tf.nn.relu(1 + scores * tf.one_hot(labels, scores.shape[1], -1.0, 1.0))
    losses = tf.square(margins) if schema.choice(call.settings, "norm") == "L2" else margins
    return [tf.reduce_sum(losses) / tf.maximum(_rows(call.x), 1)]


def multinomial_logistic_loss(call: Call) -> list[Tensor]:
    probabilities, labels, _ = _cases(call, 1)
    own = tf.reduce_sum(probabilities * tf.one_hot(labels, probabilities.shape[1]), 1)
    return [-tf.reduce_sum(tf.math.log(_reported_as(tf.maximum(own, 1e-20), own))) / tf.maximum(_rows(call.x), 1)]


def _reported_as(value: Tensor, differentiated: Tensor) -> Tensor:
    """Returns `value` with the gradient of `differentiated`."""
    return tf.stop_gradient(value) + (differentiated - tf.stop_gradient(differentiated))


def _rows(x: Tensor) -> Tensor:
    return tf.cast(tf.shape(x)[0], tf.float32)


def _flat(call: Call, index: int) -> Tensor:
    sizes = _sizes(call, index)
    return tf.reshape(to_caffe(call.bottoms[index], call.shapes[index]), [sizes[0], prod(sizes[1:])])


def _sizes(call: Call, index: int) -> list[Tensor]:
    """Returns a bottom's shape in Caffe's order, for the records that this batch has."""
    shape, found = call.shapes[index], ops.shape(call.bottoms[index])
    return [found[held_axis(shape, axis)] for axis in range(len(shape))]


def _cases(call: Call, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns a row of scores for each label, the labels, and a mask that is 1 for each that is not ignored."""
    order = [held_axis(call.shape, other) for other in (*range(axis), *range(axis + 1, len(call.shape)), axis)]
    scores = call.x if order == sorted(order) else tf.transpose(call.x, order)
    labels = tf.cast(tf.reshape(_flat(call, 1), [-1]), tf.int32)
    valid = _valid(call, labels)
    return tf.reshape(scores, [-1, call.shape[axis]]), labels * tf.cast(valid, tf.int32), valid


def _valid(call: Call, labels: Tensor) -> Tensor:
    if call.node.layer.type not in ("HingeLoss", "MultinomialLogisticLoss") and call.settings.HasField("ignore_label"):
        return tf.cast(labels != call.settings.ignore_label, tf.float32)
    return tf.ones_like(labels, tf.float32)


def _normalizer(call: Call, valid: Tensor, outer: Tensor, default: str) -> Tensor:
    mode = default
    if call.settings.HasField("normalization"):
        mode = schema.choice(call.settings, "normalization")
    elif call.settings.HasField("normalize"):
        mode = "VALID" if call.settings.normalize else "BATCH_SIZE"
    counts = {"FULL": tf.cast(tf.size(valid), tf.float32), "VALID": tf.reduce_sum(valid), "BATCH_SIZE": outer}
    return tf.maximum(counts.get(mode, 1.0), 1.0)
