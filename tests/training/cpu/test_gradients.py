import numpy as np
import pytest
import tensorflow as tf

from trainshed.training.cpu import cross_entropy


@pytest.mark.parametrize(
    ("spread", "rows", "gpu"), [(1, 3, False), (30, 3, False), (1000, 3, False), (1, 0, False), (30, 3, True)]
)
def test_our_cross_entropy_is_tensorflows(monkeypatch, spread, rows, gpu):
    monkeypatch.setattr("trainshed.training.cpu.gradients.uses_cpu_kernels", lambda: not gpu)
    random = np.random.default_rng(0)
    logits = tf.constant(random.normal(0, spread, (rows, 4, 7)), tf.float32)
    labels, weights = tf.constant(random.integers(0, 7, (rows, 4)), tf.int32), random.random((rows, 4))

    @tf.function(autograph=False)
    def losses_and_gradient(loss, logits):
        losses = loss(logits=logits, labels=labels) * weights
        return losses, tf.gradients(losses, logits)[0]

    ours, theirs = (
        losses_and_gradient(loss, logits) for loss in (cross_entropy, tf.nn.sparse_softmax_cross_entropy_with_logits)
    )
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)
