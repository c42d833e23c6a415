import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import LSTM, Bidirectional, Masking

from trainshed.training.cpu.lstm import speed_up_lstms


def outputs_and_gradients(model, inputs):
    @tf.function(autograph=False)
    def traced(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.nest.flatten(model(inputs, training=True))
            loss = sum(tf.reduce_sum(tf.sin(output + number)) for number, output in enumerate(outputs))
        return [*outputs, *tape.gradient(loss, [*inputs, *model.trainable_variables], unconnected_gradients="zero")]

    operations = {operation.type for operation in traced.get_concrete_function(inputs).graph.get_operations()}
    return traced(inputs), "IdentityN" in operations


@pytest.mark.parametrize(
    ("wire", "is_ours"),
    [
        (lambda x, state: LSTM(4, return_sequences=True, return_state=True)(x, initial_state=state), True),
        (lambda x, state: LSTM(4)(x, initial_state=state), True),
        (lambda x, state: Bidirectional(LSTM(4))(x, initial_state=state * 2), True),
        (lambda x, state: LSTM(4)(Masking()(x)) + sum(state), False),
        (lambda x, state: LSTM(4, activation="relu")(x, initial_state=state), False),
    ],
    ids=["sequences and state", "last output", "bidirectional", "masked", "relu"],
)
def test_outputs_and_gradients_are_those_of_keras(wire, is_ours):
    keras.utils.set_random_seed(0)
    sequences, *state = inputs = [keras.Input((None, 3)), keras.Input((4,)), keras.Input((4,))]
    model = keras.Model(inputs, wire(sequences, state))
    values = [np.random.default_rng(n).normal(size=shape) for n, shape in enumerate([(2, 6, 3), (2, 4), (2, 4)])]
    values[0][0, 4:] = 0
    values = [tf.constant(value, tf.float32) for value in values]
    expected, _ = outputs_and_gradients(model, values)
    speed_up_lstms(model)
    found, has_custom_gradient = outputs_and_gradients(model, values)
    assert has_custom_gradient == is_ours
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
