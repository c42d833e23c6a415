"""Refuses a model's own loss or metric if workers who each see a share of the batch would get it wrong."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.loader.sample_order import share
from trainshed.errors import InputError
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.hooks.compiled_loss import CompiledLoss
from trainshed.training.hooks.model_metrics import ModelMetrics
from trainshed.training.hooks.own_steps import OwnTrainStep
from trainshed.training.inspection import all_layers, is_seed, overrides, restoring, written_by
from trainshed.training.interfaces import Batch, Parts, signature_of
from trainshed.training.parts.global_batch import ComparesRows, GlobalBatch, differ, tolerance_of
from trainshed.training.parts.probe import SUM_OVER_ROWS, ModelProbe, twice
from trainshed.training.parts.supervised import Supervised

# A step may take its loss after an update, which rounds otherwise.
_STEP_TOLERANCE = 0.01
_ONE_WORKER = "or train on one worker."


def check_shareable(
    model: keras.Model, parts: Parts, loss: CompiledLoss, probe: ModelProbe, weighted: bool, compares_rows: bool
) -> None:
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

    if isinstance(step, OwnTrainStep) or not compares_rows:
        _check_mean(first_loss, probe.batch)
    if isinstance(step, OwnTrainStep) and _grows_with_the_rows(model, traced, probe.batch):
        raise InputError(
            "The model's own train_step has a loss that compares the rows of a batch, and each worker would give it "
            f"only its own. Compute it in compute_loss, which gets the rows of all, {_ONE_WORKER}"
        )
    if isinstance(parts.model_metrics, ModelMetrics):
        _check_sums(parts, parts.model_metrics, probe)


def _grows_with_the_rows(model: keras.Model, traced: Any, batch: Batch) -> bool:
    """Gives each row twice, which leaves batch norm as it is. The random draws differ from call to call."""
    written = written_by(traced)

    def loss_of(rows: Batch) -> float:
        with restoring([each for each in written if not is_seed(each)]):
            return float(traced(rows)["loss"])

    with restoring(written):
        return differ(
            lambda: loss_of(batch), lambda: [loss_of(twice(batch))], max(_STEP_TOLERANCE, tolerance_of(model))
        )


def join_rows(
    model: keras.Model, parts: Parts, where: ComparesRows, recipe: Recipe, has_mixup: bool, collectives: Collectives
) -> None:
    """Has a loss that compares rows see those of all workers, or says why it cannot."""
    obstacles = {
        "It does so inside the model's layers. Move that into compute_loss,": where == "in the layers",
        "Workers meet at every step only with sync.mode allreduce. Use that,": recipe.sync.mode != "allreduce",
        "That cannot be combined with mixup. Remove that,": has_mixup,
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise InputError(
            "The model's loss compares the rows of a batch, so each worker needs the others' rows. "
            f"{obstacle} {_ONE_WORKER}"
        )
    assert isinstance(parts.objective, Supervised)
    size = recipe.train.batch_size
    rows = share(size, collectives.rank, collectives.size)
    parts.objective.global_batch = GlobalBatch(collectives.all_reduce, rows, size, overrides(model, "compute_loss"))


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
