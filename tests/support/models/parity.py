"""Small models that each use a feature of Keras, with what plain `fit` needs to train them as their recipe says."""

from dataclasses import dataclass, field

import keras
import numpy as np
import own_steps
from keras import layers, losses, ops, optimizers, regularizers

CASES = {}
FROM_LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)
TWO_LABELS = {"label": {"kind": "class", "price": "number"}}


@dataclass
class Case:
    build: object
    data: dict = field(default_factory=dict)
    train: dict = field(default_factory=dict)
    compile: dict | None = None
    """What `fit` needs where the recipe, and not the builder, decides."""
    y: object = lambda batch: batch["label"]
    fit: dict = field(default_factory=dict)
    workers: tuple = (1, 2)


def build(spec, case):
    return CASES[case].build()


def case(**settings):
    def register(function):
        CASES[function.__name__] = Case(function, **settings)

    return register


def model_of(*stack, kind=keras.Model, given="x"):
    tensor = keras.Input((4,), name="x") if given == "x" else keras.Input((5,), dtype="int32", name="words")
    output = tensor
    for layer in stack:
        output = layer(output)
    return kind({given: tensor}, output)


def plain(**options):
    return model_of(layers.Dense(6, "tanh"), layers.Dense(3), **options)


def compiled(model, optimizer=None, loss=FROM_LOGITS, **options):
    model.compile(optimizer or optimizers.SGD(0.3), loss, **options)
    return model


def by_default(loss=FROM_LOGITS):
    return {"optimizer": lambda: optimizers.SGD(0.01), "loss": loss}


def with_optimizer(name, make, **settings):
    CASES[name] = Case(lambda: compiled(plain(), make()), **settings)


@case(compile=by_default())
def not_compiled():
    return plain()


@case(compile=by_default("sparse_categorical_crossentropy"))
def softmax_then_flatten():
    return model_of(
        layers.Dense(6, "tanh"), layers.Reshape((1, 6)), layers.Conv1D(3, 1, activation="softmax"), layers.Flatten()
    )


@case(compile=by_default("binary_crossentropy"), data={"label": {"dear": "class"}})
def mean_of_sigmoids():
    return model_of(layers.Dense(4, "sigmoid"), lambda votes: ops.mean(votes, axis=1, keepdims=True))


@case(y=lambda batch: np.eye(3)[batch["label"]])
def smoothed_one_hot_labels():
    return compiled(model_of(layers.Dense(3, "softmax")), loss=losses.CategoricalCrossentropy(label_smoothing=0.2))


@case(data={"label": {"dear": "class"}})
def focal_loss_by_name():
    return compiled(model_of(layers.Dense(1, "sigmoid")), "rmsprop", "binary_focal_crossentropy")


@case(data={"label": {"tags": "classes"}}, y=lambda batch: np.eye(4)[batch["label"]].sum(axis=1)[:, 1:])
def sets_of_classes():
    return compiled(model_of(layers.Dense(3)), loss=losses.BinaryCrossentropy(from_logits=True))


@case(data={"weight": "visits"})
def summed_loss_with_sample_weights():
    return compiled(plain(), optimizers.SGD(0.02), losses.SparseCategoricalCrossentropy(True, reduction="sum"))


@case(train={"class_weight": {0: 3.0}}, fit={"class_weight": {0: 3.0, 1: 1.0, 2: 1.0}})
def class_weights():
    return compiled(plain())


def two_outputs():
    given = keras.Input((4,), name="x")
    hidden = layers.Dense(6, "tanh")(given)
    return keras.Model({"x": given}, [layers.Dense(1, name="price")(hidden), layers.Dense(3, name="kind")(hidden)])


def price_and_kind(batch):
    return [batch["label1"], batch["label"]]


@case(data=TWO_LABELS, y=price_and_kind)
def loss_weights():
    return compiled(
        two_outputs(), loss={"kind": FROM_LOGITS, "price": "huber"}, loss_weights={"kind": 0.5, "price": 2.0}
    )


@case(
    data=TWO_LABELS,
    y=price_and_kind,
    train={"loss": {"price": "mae"}, "learning_rate": 0.05},
    compile={
        "optimizer": lambda: optimizers.SGD(0.05, momentum=0.9),
        "loss": ["mae", FROM_LOGITS],
        "loss_weights": [2.0, 0.5],
    },
)
def recipe_over_compile():
    return compiled(two_outputs(), optimizers.SGD(9.0, momentum=0.9), ["huber", FROM_LOGITS], loss_weights=[2.0, 0.5])


@case(y=lambda batch: [batch["label"]] * 2)
def auxiliary_output():
    model = plain()
    outputs = [model.output, layers.Dense(3)(model.layers[1].output)]
    return compiled(keras.Model(model.input, outputs), loss=[FROM_LOGITS] * 2, loss_weights=[1.0, 0.3])


@case(compile=by_default())
def regularisers_and_constraints():
    penalties = {"kernel_regularizer": regularizers.L2(0.1), "activity_regularizer": regularizers.L1(0.1)}
    return model_of(
        layers.Dense(6, "tanh", **penalties), layers.Dense(3, kernel_constraint=keras.constraints.MaxNorm(0.8))
    )


class Penalised(layers.Layer):
    def call(self, x):
        self.add_loss(ops.mean(x**2))
        self.add_loss(0.1 * ops.sum(ops.abs(x)))
        return x


@case()
def added_mean_and_added_sum():
    return compiled(model_of(layers.Dense(6), Penalised(), layers.Dense(3)), optimizers.SGD(0.05))


@case()
def only_added_losses():
    return compiled(model_of(layers.Dense(6), Penalised()), optimizers.SGD(0.05), None)


class Weighted(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        own = ops.mean(y_pred**2) * (1.0 if training else 9.0)
        return own + super().compute_loss(x, y, y_pred, ops.where(ops.equal(y, 2), 10.0, 1.0), training)


@case(compile=by_default())
def own_compute_loss():
    return plain(kind=Weighted)


class Autoencoder(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return ops.mean(ops.square(y_pred - x["x"]))


@case()
def autoencoder():
    return compiled(model_of(layers.Dense(2), layers.Dense(4), kind=Autoencoder), loss=None)


@case()
def masked_lstm():
    stack = layers.Embedding(8, 3, mask_zero=True), layers.LSTM(4), layers.Dense(3)
    return compiled(model_of(*stack, given="words"), optimizers.Adam(0.01))


def masked_language_model():
    stack = layers.Embedding(12, 4, mask_zero=True), layers.Dense(12)
    return keras.Sequential([keras.Input((None,), dtype="int32"), *stack])


CASES["masked_tokens"] = Case(masked_language_model, {"text": True}, compile=by_default())
CASES["masked_tokens_compiled"] = Case(lambda: compiled(masked_language_model()), {"text": True})


def in_batch_negatives(first, second):
    scores = first @ ops.transpose(second)
    return ops.mean(ops.sparse_categorical_crossentropy(ops.arange(ops.shape(scores)[0]), scores, from_logits=True))


class TwoTowers(keras.Model):
    """Each row must pick its own partner among the batch's. The loss has a weight of its own, and uses the inputs."""

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(8, kernel_regularizer=regularizers.L2(0.01))
        self.temperature = self.add_weight(shape=(), initializer="ones")

    def call(self, inputs):
        return self.dense(inputs["x"])

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return in_batch_negatives(y_pred[:, :4] * self.temperature, y_pred[:, 4:] + x["x"]) + sum(self.losses)


CASES["contrastive"] = Case(lambda: compiled(TwoTowers(), loss=None), workers=(1, 2, 3))


def root_of_the_mean(labels, output):
    return ops.sqrt(ops.mean(ops.square(ops.reshape(labels, [-1]) - output[:, 0])))


CASES["loss_of_the_whole_batch"] = Case(
    lambda: compiled(model_of(layers.Dense(1)), loss=root_of_the_mean),
    {"label": {"price": "number"}},
    workers=(1, 2, 3),
)


class AddsContrast(layers.Layer):
    def call(self, rows):
        self.add_loss(in_batch_negatives(rows, rows))
        return rows


class ContrastsInItsStep(keras.Model):
    def train_step(self, data):
        import tensorflow as tf

        with tf.GradientTape() as tape:
            rows = self(data[0], training=True)
            loss = in_batch_negatives(rows, rows)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def contrasting(spec, where):
    if where == "train_step":
        return compiled(model_of(layers.Dropout(0.1), layers.Dense(3), kind=ContrastsInItsStep), loss=None)
    return model_of(layers.Dense(3), AddsContrast()) if where == "layer" else compiled(TwoTowers(), loss=None)


@case(workers=(1,))
def batch_norm():
    return compiled(model_of(layers.Dense(6), layers.BatchNormalization(momentum=0.5), layers.Dense(3)))


@case()
def synchronized_batch_norm():
    return compiled(
        model_of(layers.Dense(6), layers.BatchNormalization(momentum=0.5, synchronized=True), layers.Dense(3))
    )


@case()
def frozen_and_lora():
    model = model_of(layers.Dense(6, trainable=False), layers.Dense(6, "tanh", lora_rank=2), layers.Dense(3))
    return compiled(model, optimizers.AdamW(0.01, weight_decay=0.5))


class WithUnusedWeight(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.unused = layers.Dense(3), self.add_weight(shape=(2,), initializer="ones")

    def call(self, inputs):
        return self.dense(inputs["x"])


@case()
def unused_weight_does_not_decay():
    optimizer = optimizers.AdamW(0.01, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return compiled(WithUnusedWeight(), optimizer)


with_optimizer("ema", lambda: optimizers.SGD(0.3, use_ema=True, ema_momentum=0.7, ema_overwrite_frequency=3))
with_optimizer("clipnorm", lambda: optimizers.Nadam(0.01, clipnorm=0.05))
with_optimizer("loss_scale", lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.3, global_clipnorm=0.1)))
with_optimizer("accumulation", lambda: optimizers.SGD(0.3, clipvalue=0.1, gradient_accumulation_steps=2))
with_optimizer(
    "schedule", lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 3, warmup_target=0.5, warmup_steps=1))
)


def rate_for_biases():
    kernels, biases = optimizers.Adam(0.01), optimizers.SGD(0.5)
    return optimizers.MultiOptimizer(lambda weight: biases if weight.name == "bias" else kernels)


with_optimizer("several_optimizers", rate_for_biases)


def two_rates():
    own, others = optimizers.SGD(0.5), optimizers.SGD(0.01)
    return optimizers.MultiOptimizer(lambda weight: own if "encoder" in weight.path else others)


@case(compile={"optimizer": two_rates, "loss": FROM_LOGITS})
def layer_with_its_own_rate():
    encoder = layers.Dense(6, "tanh", name="encoder")
    encoder.own_learning_rate = 0.5
    return model_of(encoder, layers.Dense(3))


CASES["vae"] = Case(lambda: own_steps.vae(None), y=lambda batch: None)
CASES["gan"] = Case(lambda: own_steps.gan(None))
CASES["step_around_kerass"] = Case(lambda: own_steps.doubling(None), {"weight": "visits"}, compile=by_default())
CASES["step_without_optimizer"] = Case(lambda: own_steps.by_hand(None), compile=by_default(None))
