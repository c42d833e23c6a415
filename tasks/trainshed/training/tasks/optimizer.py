"""The default update rule: any Keras optimizer, with the recipe's schedule, weight decay and clipping."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from trainshed.config.recipe import RateSchedule, Train
from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.training.interfaces import Tensor, Variable

_OWN_KEYS = {
    "learning_rate": "train.learning_rate",
    "global_clipnorm": "train.clip_norm",
    "gradient_accumulation_steps": "train.accumulate",
}


def _optimizer(settings: Train) -> keras.optimizers.Optimizer:
    kinds = {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type) and name not in ("Optimizer", "LossScaleOptimizer")
    }
    name, arguments = settings.optimizer.name, settings.optimizer.args
    if name.lower() not in kinds:
        raise InputError(f"train.optimizer.name '{name}' is no Keras optimizer. {suggestion(name.lower(), kinds)}")
    for key in arguments.keys() & _OWN_KEYS:
        raise InputError(f"train.optimizer.args cannot hold '{key}'. Set {_OWN_KEYS[key]} instead.")
    try:
        return kinds[name.lower()](
            learning_rate=settings.learning_rate, global_clipnorm=settings.clip_norm, **arguments
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"train.optimizer.args do not suit '{name}': {error}") from None


class KerasUpdate:
    """The `UpdateRule` that wraps a Keras optimizer."""

    def __init__(self, model: keras.Model, settings: Train) -> None:
        self._settings = settings
        self._weights = list(model.trainable_variables)
        self._inner = _optimizer(settings)
        self.rate_factor = tf.Variable(1.0)
        float16 = settings.precision == "mixed_float16"
        self._optimizer = keras.optimizers.LossScaleOptimizer(self._inner) if float16 else self._inner

    @property
    def variables(self) -> Sequence[Variable]:
        # Built on demand, since a model that brings its own rule should not pay for this one's slots.
        if not self._optimizer.built:
            self._optimizer.build(self._weights)
        return list(self._optimizer.variables)

    def learning_rate(self, step: Tensor) -> Tensor:
        return self.rate_factor * rate_at(step, self._settings.learning_rate, self._settings.lr_schedule)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self._optimizer.scale_loss(loss)

    def apply(self, gradients: Sequence[Tensor], step: Tensor) -> None:
        if decay := self._settings.weight_decay:
            factor = self.scale_loss(decay)
            gradients = [gradient + factor * weight for gradient, weight in zip(gradients, self._weights, strict=True)]
        self._inner.learning_rate.assign(self.learning_rate(step))
        self._optimizer.apply(list(gradients), self._weights)


def rate_at(step: Tensor, base: float, schedule: RateSchedule) -> Tensor:
    step = tf.cast(step, tf.float64)
    warmup_factor = tf.minimum((step + 1) / max(schedule.warmup, 1), 1.0)
    return tf.cast(base * warmup_factor * _decay(step, schedule), tf.float32)


def _decay(step: Tensor, schedule: RateSchedule) -> Tensor:
    gamma = tf.constant(schedule.gamma, tf.float64)
    if schedule.kind == "step":
        start = schedule.every if schedule.start is None else schedule.start
        return gamma ** tf.maximum(tf.floor((step - start) / schedule.every) + 1, 0.0)
    if schedule.kind == "multistep":
        return gamma ** tf.reduce_sum(tf.cast(step >= tf.constant(schedule.at, tf.float64), tf.float64))
    if schedule.kind == "inverse":
        return (1 + gamma * step) ** -schedule.power
    if schedule.kind == "constant" or schedule.horizon is None:
        return 1.0
    done = tf.clip_by_value((step - schedule.warmup) / (schedule.horizon - schedule.warmup), 0.0, 1.0)
    return (1 - done) ** schedule.power if schedule.kind == "polynomial" else (1 + tf.cos(math.pi * done)) / 2
