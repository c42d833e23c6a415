"""Runs a model's own `train_step`, with its gradients all-reduced, and its own `test_step`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers import Optimizer

from trainshed.config.recipe import Train
from trainshed.data.shards.schema import MIXED_WITH
from trainshed.errors import InputError
from trainshed.training.hooks.compiled_loss import CompiledLoss
from trainshed.training.inspection import all_layers, identity_of, is_seed, reset_metrics, written_by
from trainshed.training.interfaces import (
    AllReduce,
    Batch,
    Objective,
    Scores,
    Tensor,
    UpdateRule,
    Variable,
    signature_of,
)
from trainshed.training.labels.head import Head
from trainshed.training.parts.optimizer import KerasUpdate
from trainshed.training.parts.probe import ModelProbe
from trainshed.training.parts.sample_weights import Target, product, targets_of

Apply = Callable[[Optimizer, list[Tensor], list[Variable]], None]


class FitData:
    """Hands a batch to a model's own step as `fit` would: with its labels or, if the step takes none, without."""

    def __init__(self, loss: CompiledLoss, heads: Sequence[Head], probe: ModelProbe, method: str) -> None:
        self._loss, self._heads, self._probe, self._method = loss, heads, probe, method
        self.takes_labels = True

    def of(self, batch: Batch, training: bool) -> Any:
        if MIXED_WITH in batch:
            raise InputError("mixup cannot mix the labels of a model's own train_step. Mix within that, or remove it.")
        targets = targets_of(batch, self._heads, training)
        padded = [Target(values, product(weights, batch.get("weight"))) for values, weights in targets]
        x, y, weights = self._loss.data(batch, padded, training)
        if not self.takes_labels and weights is not None:
            raise InputError(f"The model's {self._method} takes no sample weights, and this run has some.")
        return keras.utils.pack_x_y_sample_weight(x, y, weights) if self.takes_labels else x

    def traced(self, step: Callable[[Batch], Any]) -> Any:
        """Returns the step as a concrete function, having found out whether it takes labels."""
        failures = []
        for self.takes_labels in (True, False):
            try:
                # Keras warns of the first form where the step wants the second.
                with warnings.catch_warnings(action="ignore"):
                    return tf.function(step, autograph=False).get_concrete_function(signature_of(self._probe.batch))
            except (InputError, TypeError, ValueError, AttributeError, KeyError) as error:
                if isinstance(error, InputError) and self.takes_labels:
                    raise
                failures.append(f"{type(error).__name__}: {str(error).strip()[-600:]}")
        raise InputError(
            f"The model's {self._method} fails. It gets (x, y), with sample weights (x, y, w), or else x alone; "
            f"keras.utils.unpack_x_y_sample_weight takes all three.\nWith labels: {failures[0]}\nWithout: {failures[1]}"
        )


def _means(logs: Any, method: str) -> dict[str, Tensor]:
    means = {str(name): tf.reduce_mean(tf.cast(value, tf.float32)) for name, value in dict(logs or {}).items()}
    losses = [value for name, value in means.items() if "loss" in name]
    if not losses:
        raise InputError(f"The model's {method} returns no loss. Return a dict with the key 'loss'.")
    return {"loss": tf.add_n(losses)} | means


class _SharedOptimizer:
    """Stands in for one of the model's optimizers while its `train_step` is traced."""

    def __init__(self, optimizer: Optimizer, apply: Apply) -> None:
        vars(self).update(_optimizer=optimizer, _apply=apply)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    def apply(self, grads: Iterable[Tensor], trainable_variables: Iterable[Variable] | None = None) -> None:
        if trainable_variables is None:
            raise InputError("The model's train_step calls optimizer.apply without the variables. Pass them too.")
        self._apply(self._optimizer, list(grads), list(trainable_variables))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Tensor, Variable]]) -> None:
        self.apply(*zip(*grads_and_vars, strict=True))


@contextmanager
def _optimizers_shared(model: keras.Model, apply: Apply) -> Iterator[None]:
    def shared(value: Any) -> Any:
        if isinstance(value, dict) and any(isinstance(each, Optimizer) for each in value.values()):
            return {name: shared(each) for name, each in value.items()}
        if isinstance(value, list | tuple) and any(isinstance(each, Optimizer) for each in value):
            return [shared(each) for each in value]
        return _SharedOptimizer(value, apply) if isinstance(value, Optimizer) else value

    public = [(vars(layer), name) for layer in all_layers(model) for name in vars(layer) if "_self_" not in name]
    holders = [(owner, name, owner[name]) for owner, name in public if shared(owner[name]) is not owner[name]]
    for owner, name, value in holders:
        owner[name] = shared(value)
    try:
        yield
    finally:
        for owner, name, value in holders:
            owner[name] = value


class OwnTrainStep(UpdateRule):
    """The `TrainStep` of a model that has its own, and the `UpdateRule` that stands for all of its optimizers."""

    def __init__(self, model: keras.Model, data: FitData, train: Train, rate_factor: Variable) -> None:
        self._model, self.data, self._train, self._rate_factor = model, data, train, rate_factor
        self._updates: dict[Optimizer, KerasUpdate] = {}
        self._updated: set[int] = set()

    def __call__(self, batch: Batch, step: Tensor, all_reduce: AllReduce) -> dict[str, Tensor]:
        def apply(optimizer: Optimizer, gradients: list[Tensor], weights: list[Variable]) -> None:
            update = self._updates.setdefault(
                optimizer, KerasUpdate(optimizer, weights, self._train, self._rate_factor)
            )
            self._updated.update(map(identity_of, weights))
            update.apply(all_reduce(gradients), step, weights)

        data = self.data.of(batch, True)
        # So that the step returns this batch's values, and no running mean.
        reset_metrics(self._model.metrics)
        with _optimizers_shared(self._model, apply):
            return _means(self._model.train_step(data), "train_step")

    @cached_property
    def traced(self) -> Any:
        """One step on this worker alone. Tracing it builds the optimizers that the step uses."""
        traced = self.data.traced(lambda batch: self(batch, tf.constant(0, tf.int64), list))
        said = [f"train.{key}" for key in ("optimizer", "learning_rate") if self._train.says(key)]
        if said and list(self._updates) != [self._model.optimizer]:
            raise InputError(
                f"{said[0]} sets the model's `optimizer`, and its train_step does not train with that one alone. "
                "Remove the key, and pass such settings to the builder in model.args."
            )
        return traced

    @cached_property
    def other_state(self) -> list[Variable]:
        """The variables that the step writes by itself, and not through an optimizer."""
        written = written_by(self.traced)
        metrics = [variable for metric in self._model.metrics for variable in metric.variables]
        slots = [variable for update in self._updates.values() for variable in update.variables]
        known = {*map(identity_of, [*metrics, *slots]), *self._updated}
        others = [variable for variable in written if identity_of(variable) not in known and not is_seed(variable)]
        if any(variable.name.endswith("/iteration:0") for variable in others):
            raise InputError(
                "The model's train_step uses an optimizer that the model does not hold, so its gradients cannot be "
                "all-reduced. Keep each optimizer in an attribute of the model."
            )
        return others

    @property
    def variables(self) -> Sequence[Variable]:
        weights = set(map(identity_of, self._model.weights))
        loose = [variable for variable in self.other_state if identity_of(variable) not in weights]
        return [*(variable for update in self._updates.values() for variable in update.variables), *loose]

    def learning_rate(self, step: Tensor) -> Tensor:
        return next((update.learning_rate(step) for update in self._updates.values()), 0.0)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self._model.optimizer.scale_loss(loss)

    def apply(self, gradients: Sequence[Tensor], step: Tensor) -> None:
        raise InputError("A model with its own train_step applies its gradients there. Replace `update` as a whole.")

    @property
    def averaged(self) -> Sequence[Variable]:
        return self._model.trainable_weights if any(update.averaged for update in self._updates.values()) else []

    def write_averages(self) -> None:
        for update in self._updates.values():
            update.write_averages()


class OwnTestStep:
    """The `Objective` of a model with its own `test_step`. The recipe's metrics are added, if the labels have some."""

    state_shapes = ()

    def __init__(self, model: keras.Model, data: FitData, default: Objective, loss: CompiledLoss) -> None:
        self._model, self._data, self._default, self._loss = model, data, default, loss

    def _step(self, batch: Batch) -> Mapping[str, Tensor]:
        data = self._data.of(batch, False)
        reset_metrics(metric for metric in self._model.metrics if isinstance(metric, keras.metrics.Mean))
        return _means(self._model.test_step(data), "test_step")

    @cached_property
    def traced(self) -> Any:
        return self._data.traced(self._step)

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        if training:
            return self._default(batch, state, training)
        _ = self.traced
        means = dict(self._step(batch))
        if not (self._loss.heads and self._data.takes_labels):
            return Scores(means, tf.cast(tf.shape(batch["label"])[0], tf.float32))
        scores = self._default(batch, state, training)
        return replace(scores, means=means | scores.means | {"loss": means["loss"]})
