"""Refuses a model's own loss or metric if workers who each see a share of the batch would get it wrong."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from trainshed.errors import InputError
from trainshed.training.hooks.compiled_loss import CompiledLoss
from trainshed.training.hooks.model_metrics import ModelMetrics
from trainshed.training.hooks.own_steps import OwnTrainStep
from trainshed.training.inspection import all_layers, restoring, written_by
from trainshed.training.interfaces import Batch, Parts, signature_of
from trainshed.training.parts.probe import SUM_OVER_ROWS, ModelProbe, twice

_ONE_WORKER = "or train on one worker."


def check_shareable(model: keras.Model, parts: Parts, loss: CompiledLoss, probe: ModelProbe, weighted: bool) -> None:
    if weighted and any(getattr(each, "reduction", "") == "mean_with_sample_weight" for each in loss.losses):
        raise InputError(
            "The loss has reduction='mean_with_sample_weight', and each worker knows only its own rows' weights. "
            f"Use the default reduction, {_ONE_WORKER}"
        )
    if isinstance(step := parts.train_step, OwnTrainStep):
        if names := [layer.name for layer in all_layers(model) if getattr(layer, "synchronized", False)]:
            raise InputError(
                f"The layer '{names[0]}' has synchronized=True, which does not work in a model's own train_step. "
                f"Remove that, {_ONE_WORKER}"
            )
        traced = step.traced
    else:
        loss_of = tf.function(lambda batch: parts.objective(batch, probe.state(batch), True).means, autograph=False)
        traced = loss_of.get_concrete_function(signature_of(probe.batch))

    def first_loss(batch: Batch) -> float:
        with restoring(written_by(traced)):
            return float(traced(batch)["loss"])

    _check_mean(first_loss, probe.batch)
    if isinstance(parts.model_metrics, ModelMetrics):
        _check_sums(parts, parts.model_metrics, probe)


def _check_mean(loss_of: Callable[[Batch], float], batch: Batch) -> None:
    once, doubled = loss_of(batch), loss_of(twice(batch))
    if abs(doubled) > SUM_OVER_ROWS * abs(once):
        raise InputError(
            "The model's loss is a sum over the batch's rows, and the workers' losses are averaged. "
            f"Take the mean instead, {_ONE_WORKER}"
        )


def _check_sums(parts: Parts, metrics: ModelMetrics, probe: ModelProbe) -> None:
    """Refuses a metric whose variables are no sums: a repeated batch must double them, unless the model is random."""
    score = tf.function(lambda batch: parts.objective(batch, probe.state(batch), False).means["loss"], autograph=False)
    score.get_concrete_function(probe.batch)
    metrics.reset()
    first, once, second = float(score(probe.batch)), metrics.totals(), float(score(probe.batch))
    for variable, before, after in zip(metrics.variables, once, metrics.totals(), strict=True):
        if first == second and not np.allclose(2 * before, after, equal_nan=True):
            raise InputError(
                f"The metric's variable '{variable.path}' is no sum over samples, so workers cannot share it. "
                f"Keep only sums, name other metrics in train.metrics, {_ONE_WORKER}"
            )
