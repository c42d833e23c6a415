import keras
import numpy as np
import pytest
import tensorflow as tf

from trainshed.training.cpu import speed_up_convolutions


@pytest.mark.parametrize(
    ("sides", "kernel", "stride"), [((1, 1), 3, 1), ((2, 7), 3, 2), ((3, 4), (4, 5), 3), ((4, 4), 3, 1)]
)
@pytest.mark.parametrize("records", [1, 2])
def test_a_tiny_feature_map_or_batch_gives_the_outputs_and_gradients_of_keras(sides, kernel, stride, records):
    model = keras.Sequential([keras.Input((*sides, 2)), keras.layers.Conv2D(3, kernel, stride, "same")])
    inputs = tf.constant(np.random.default_rng(0).normal(size=(records, *sides, 2)), tf.float32)

    def results():
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = model(inputs) ** 2
        return [outputs, *tape.gradient(outputs, [inputs, *model.weights])]

    stock = results()
    speed_up_convolutions(model)
    for found, right in zip(results(), stock, strict=True):
        np.testing.assert_allclose(found, right, atol=1e-5)
