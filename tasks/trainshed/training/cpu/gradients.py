"""Faster CPU versions of the cross entropy with its gradient, and of scaling a gradient."""

import tensorflow as tf

from trainshed.training.devices import uses_cpu_kernels
from trainshed.training.interfaces import Tensor

# Safely above the least that float32 holds at full precision.
_LEAST_PROBABILITY = 1e-30
_MIN_SIZE_TO_BRANCH = 2**16


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the sparse softmax cross entropy for each label.

    On the CPU, tf.nn's version is a fifth of an LSTM's step, while oneDNN's softmax is one quick pass.
    """
    if not uses_cpu_kernels():
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    flat_labels = tf.reshape(labels, [-1])
    targets = tf.stack([tf.range(tf.size(flat_labels)), flat_labels], axis=1)

    def losses_and_gradient(scores: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = tf.nn.softmax(scores)
        of_labels = tf.gather_nd(probabilities, targets)

        def gradient(upstream: Tensor) -> Tensor:
            # In place, where tf.tensor_scatter_nd_sub would copy all the scores.
            shares = probabilities * upstream[:, None]
            return tf.raw_ops.ScatterNdNonAliasingAdd(input=shares, indices=targets, updates=-upstream)

        losses = tf.cond(
            tf.reduce_all(of_labels > _LEAST_PROBABILITY),
            lambda: -tf.math.log(of_labels),
            lambda: -tf.gather_nd(tf.nn.log_softmax(scores), targets),
        )
        return losses, gradient

    losses = tf.custom_gradient(losses_and_gradient)(tf.reshape(logits, (-1, tf.shape(logits)[-1])))
    return tf.reshape(losses, tf.shape(labels))


def scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    if not uses_cpu_kernels() or (gradient.shape.num_elements() or 0) < _MIN_SIZE_TO_BRANCH:
        return gradient * factor
    # Unless some samples are padding the factor is 1, and the product would only copy the gradient.
    return tf.cond(factor == 1, lambda: gradient, lambda: gradient * factor)
