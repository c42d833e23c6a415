import keras
import numpy as np
import pytest
import tensorflow as tf

from trainshed.training.batch_norm import fuse_batch_norms


def trained(fused, dtype, **options):
    keras.utils.set_random_seed(0)
    norm = keras.layers.BatchNormalization(momentum=0.6, dtype=dtype, **options)
    stack = [keras.layers.Conv2D(3, 2, use_bias=False), norm, keras.layers.Flatten(), keras.layers.Dense(1)]
    model, chance = keras.Sequential([keras.Input((3, 3, 2)), *stack]), np.random.default_rng(0)
    if fused:
        fuse_batch_norms(model)
    model.compile(keras.optimizers.SGD(0.05), "mse")
    model.fit(chance.normal(1, 2, (9, 3, 3, 2)), chance.normal(size=9), batch_size=3, shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [("float32", {}, 1e-5), ("float32", {"scale": False, "center": False}, 1e-5), ("mixed_bfloat16", {}, 2e-2)],
)
def test_the_fused_kernel_trains_what_keras_does(dtype, options, tolerance):
    stock, fused = (trained(each, dtype, **options) for each in (False, True))
    for found, right in zip(fused.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(found, right, atol=tolerance)
    graph = tf.function(lambda x: fused(x, training=True)).get_concrete_function(tf.zeros((2, 3, 3, 2))).graph
    assert "FusedBatchNormV3" in {operation.type for operation in graph.get_operations()}
    assert keras.saving.serialize_keras_object(fused.layers[1])["module"] == "keras.layers"
