"""The update rule of the default model, unless the recipe names an optimizer: Adam, and an average of the weights."""

from collections.abc import Sequence
from functools import cached_property

import keras
import tensorflow as tf

from trainshed.config.recipe import Optimizer, Recipe, Train
from trainshed.training.inspection import all_layers, is_float, own_weights
from trainshed.training.interfaces import Tensor, Variable
from trainshed.training.parts.ensemble import ensemble_of
from trainshed.training.parts.optimizer import KerasUpdate, optimizer_for

_RATE = 0.001
# The average leans on the last fifth or so of the steps, however many those are.
_RECENCY = 4


class AveragingUpdate(KerasUpdate):
    """Also keeps a running average of the weights and of batch norm's statistics, which is validated and published.

    Keras's own has a fixed momentum, so it would hold on to the random start of a short run. Embeddings that go by
    rows are left out, since averaging would touch all their rows.
    """

    def __init__(self, optimizer: keras.optimizers.Optimizer, model: keras.Model, settings: Train) -> None:
        super().__init__(optimizer, model.trainable_variables, settings)
        self._model = model

    @cached_property
    def _sources(self) -> list[Variable]:
        """Finding them builds the optimizer's state, which a model that is only scored never needs."""
        by_rows, layers = set(map(id, self.row_weights)), all_layers(self._model)
        changing = {id(w) for layer in layers if layer.trainable for w in own_weights(layer) if is_float(w)}
        return [weight for weight in self._model.weights if id(weight) in changing - by_rows]

    @cached_property
    def _averages(self) -> list[Variable]:
        with tf.init_scope():
            return [tf.Variable(weight.value, trainable=False) for weight in self._sources]

    @property
    def variables(self) -> Sequence[Variable]:
        return [*super().variables, *self._averages]

    def apply(self, gradients: Sequence[Tensor], step: Tensor, weights: Sequence[Variable] | None = None) -> None:
        super().apply(gradients, step, weights)
        share = _RECENCY / (tf.cast(step, tf.float32) + _RECENCY)
        for average, weight in zip(self._averages, self._sources, strict=True):
            average.assign_add((weight.value - average) * tf.cast(share, average.dtype), read_value=False)

    @property
    def averaged(self) -> Sequence[Variable]:
        return self._sources if any(int(part.iterations.numpy()) for part in self._parts) else []

    def write_averages(self) -> None:
        for average, weight in zip(self._averages, self._sources, strict=True):
            weight.assign(average)


def update_for(model: keras.Model, recipe: Recipe) -> KerasUpdate:
    """Returns a model's update rule. What the recipe says comes before the default model's own choices."""
    train, ensemble = recipe.train, ensemble_of(model)
    if recipe.model.builder or train.says("optimizer"):
        return KerasUpdate(optimizer_for(model, train), model.trainable_variables, train)
    chosen = {"optimizer": Optimizer(name="adam"), "learning_rate": _RATE}
    by_rows = []
    if ensemble:
        chosen = {"optimizer": Optimizer(name="adam", args={"beta_2": 0.99}), "learning_rate": ensemble.learning_rate}
        chosen |= {"clip_norm": train.clip_norm or 1.0}
        by_rows = [] if train.says("embedding_update") else list(map(model.get_layer, ensemble.id_layers))
    if train.says("learning_rate"):
        del chosen["learning_rate"]
    train = train.model_copy(update=chosen)
    optimizer = optimizer_for(model, train, by_rows)
    if not recipe.has_default_rule:
        return KerasUpdate(optimizer, model.trainable_variables, train)
    return AveragingUpdate(optimizer, model, train)
