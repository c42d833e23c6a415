import numpy as np
import pytest
import tensorflow as tf

from trainshed.training.buckets import compressed, into_buckets


def test_buckets_fill_from_the_last_weight_and_hold_one_kind():
    tensors = [tf.zeros(size) for size in (1, 3, 100, 3, 2, 3)]
    assert into_buckets(tensors, ["exact", *["lossy"] * 5], full=20) == [[5, 4], [2], [3, 1], [0]]


@pytest.mark.parametrize("size", [0, 1e-20, 1e-8, 1, 1e9])
def test_float16_on_the_wire_neither_overflows_in_a_large_group_nor_loses_small_values(size):
    own, wires = tf.constant(np.random.default_rng(0).uniform(0.01, 1, 1000) * size, tf.float32), []

    def among_256_alike(buffer):
        wires.append((buffer.dtype, buffer.shape[0]))
        return buffer * 256

    np.testing.assert_allclose(compressed(among_256_alike, own, "float16"), 256 * own, rtol=1e-3)
    assert wires == [(tf.float32, 1), (tf.float16, 1000)]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_float16_on_the_wire_does_not_hide_a_bad_gradient(bad):
    assert not np.isfinite(compressed(tf.identity, tf.constant([1.0, bad]), "float16")).all()
