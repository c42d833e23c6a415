"""The default update rule: any Keras optimizer, with the recipe's schedule, weight decay and clipping."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainshed.config import suggestion
from trainshed.errors import InputError
from trainshed.recipe import Train
from trainshed.training.parts import Tensor, Variable
from trainshed.training.schedule import rate_at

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
