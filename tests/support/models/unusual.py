"""Models that must be refused, or that need care beyond their gradients."""

import keras
import own_steps
import parity
import tensorflow as tf
from keras import layers, ops
from parity import compiled, model_of, plain

KEPT = 3


def build(spec, name):
    return globals()[name]()


def stateful():
    given = keras.Input(batch_shape=(7, 4), name="x")
    return keras.Model({"x": given}, layers.SimpleRNN(3, stateful=True)(layers.Reshape((1, 4))(given)))


def eager():
    return compiled(plain(), run_eagerly=True)


def without_call():
    return type("Steps", (keras.Model,), {"train_step": lambda self, data: {}})()


def own_fit():
    return plain(kind=type("Fitted", (keras.Model,), {"fit": lambda self: None}))


def scheduled():
    return parity.CASES["schedule"].build()


def gan():
    return own_steps.gan(None)


def hidden_optimizer():
    optimizer = keras.optimizers.SGD()

    class Hiding(keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = ops.mean(self(data[0]))
            optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"loss": loss}

    return plain(kind=Hiding)


def summing():
    return compiled(plain(), loss=lambda labels, output: ops.sum(output**2))


def normalised_by_weights():
    return compiled(plain(), loss=keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight"))


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_variable((), "zeros", name="value")

    def update_state(self, labels, output, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(output)))

    def result(self):
        return self.value


def largest():
    return compiled(plain(), metrics=[Largest()])


def measured():
    model = model_of(layers.Dense(1, "sigmoid", kernel_regularizer="l2"))
    optimizer = keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.8)
    metrics = {"metrics": [keras.metrics.AUC(name="area")], "weighted_metrics": [keras.metrics.Precision(name="right")]}
    return compiled(model, optimizer, "binary_crossentropy", **metrics)


def bfloat16():
    return model_of(layers.Dense(6, dtype="bfloat16"), layers.Dense(3, dtype="bfloat16"))


def adapted():
    return model_of(layers.Dense(6, lora_rank=2), layers.BatchNormalization(), layers.Dense(3))


def with_state(spec):
    given, state = keras.Input(spec.input.shape), keras.Input((3,))
    scores = layers.Dense(3)(given) + state
    return keras.Model([given, state], [scores, scores + 5])


def without_state(spec):
    return keras.Sequential([keras.Input(spec.input.shape), layers.Dense(3)])


def shifted(x):
    return x + 1


class Scaled(layers.Layer):
    def __init__(self, factor=1.0, **options):
        super().__init__(**options)
        self.factor = factor

    def call(self, x):
        return x * self.factor


def own_code():
    cut = layers.Lambda(lambda x: ops.tanh(x[:, :KEPT]), output_shape=(KEPT,))
    return compiled(model_of(layers.Dense(6, shifted), cut, Scaled(2.0), layers.Dense(3), kind=parity.Weighted))


class Forgetful(Scaled):
    def get_config(self):
        return layers.Layer.get_config(self) | {"factor": 1.0}


def forgetful():
    return model_of(layers.Dense(3), Forgetful(2.0))


def towers(names=("left", "right")):
    given = keras.Input((4,), name="x")
    sides = [keras.Sequential([layers.Dense(3, name="hidden")], name=name)(given) for name in names]
    return keras.Model({"x": given}, layers.Add()(sides))


def renamed_towers():
    return towers(("up", "down"))


def normalised():
    return model_of(layers.Normalization(name="norm"), layers.Dense(3, name="out"))
