"""Chooses the loop's parts by the hooks that a model uses, and refuses those that cannot be honoured."""

from collections.abc import Sequence
from dataclasses import replace

import keras

from trainshed.config.recipe import Recipe
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.training.hooks.compiled_loss import CompiledLoss
from trainshed.training.hooks.model_metrics import ModelMetrics, own_metrics
from trainshed.training.hooks.own_steps import FitData, OwnTestStep, OwnTrainStep
from trainshed.training.inspection import all_layers, overrides
from trainshed.training.interfaces import Parts
from trainshed.training.labels.head import Head
from trainshed.training.parts.optimizer import KerasUpdate
from trainshed.training.parts.probe import ModelProbe

_STEPS = ("train_step", "test_step")
_HOOKS = ("compute_loss", "compute_metrics", *_STEPS)


def uses_hooks(model: keras.Model) -> bool:
    return bool(model.compiled or model.metrics) or any(overrides(model, hook) for hook in _HOOKS)


def refuse_hooks(model: keras.Model, label: Field) -> None:
    """Refuses a model that would score itself, where only the label's head can."""
    own = [hook for hook in _HOOKS if overrides(model, hook)] + ["compile"] * bool(model.compiled)
    if own:
        raise InputError(
            f"The model uses {own[0]}, and a label of the type {label.type} brings its own loss and metrics. "
            "Remove that, and set train.optimizer in the recipe."
        )


def check_model(model: keras.Model) -> None:
    """Refuses what no recipe can train."""
    if type(model).call in (keras.Model.call, keras.layers.Layer.call):
        raise InputError("The model has no call method. Write one that does what the published model should do.")
    if stateful := [layer for layer in all_layers(model) if getattr(layer, "stateful", False)]:
        raise InputError(
            f"The layer '{stateful[0].name}' has stateful=True, and a snapshot cannot hold each worker's state. "
            "Take the state as further inputs and give it as further outputs, as word_lstm does."
        )
    if model.compiled and model.run_eagerly:
        raise InputError("The model is compiled with run_eagerly=True, and every step here is traced. Remove that.")
    for hook in ("fit", "make_train_function", "predict_step"):
        if overrides(model, hook) and not getattr(model, hook).__module__.startswith("keras"):
            raise InputError(
                f"The model has its own {hook}, which is never called here. Move its work into "
                f"{'call' if hook == 'predict_step' else 'train_step'}, or run your own loop with train.script."
            )


def with_hooks(
    parts: Parts, model: keras.Model, loss: CompiledLoss, heads: Sequence[Head], probe: ModelProbe, recipe: Recipe
) -> Parts:
    """Returns the parts for a model that `uses_hooks`."""
    train, update = recipe.train, parts.update
    assert isinstance(update, KerasUpdate)
    own_steps = [method for method in _STEPS if overrides(model, method)]
    if train.sampled_softmax and (model.loss or own_steps or overrides(model, "compute_loss")):
        raise InputError("train.sampled_softmax would replace the model's own loss. Remove one of the two.")
    if own_steps and parts.objective.state_shapes:
        raise InputError(f"A model's own {own_steps[0]} cannot carry state between batches. Use compute_loss instead.")
    if train.sampled_softmax:
        return parts
    metrics = [] if train.metrics else own_metrics(model)
    if "train_step" in own_steps:
        if train.accumulate > 1:
            raise InputError(
                "train.accumulate cannot reach into the model's own train_step. "
                "Give its optimizer gradient_accumulation_steps instead."
            )
        if not model.compiled:
            keras.Model.compile(model, optimizer=update.optimizer, jit_compile=False, auto_scale_loss=False)
        model.optimizer = update.optimizer
        step = OwnTrainStep(model, FitData(loss, heads, probe, "train_step"), train, update.rate_factor)
        parts = replace(parts, update=step, train_step=step)
    if "test_step" in own_steps:
        parts = replace(
            parts, objective=OwnTestStep(model, FitData(loss, heads, probe, "test_step"), parts.objective, loss)
        )
    elif own_steps and (recipe.data.test or recipe.validates) and not _has_a_loss(model, loss, probe):
        raise InputError(
            "The model has its own train_step, and nothing to score validation or test data with. "
            "Give it a test_step, or remove data.validation and data.test, and set data.holdout to 0."
        )
    return replace(
        parts,
        accumulators=parts.accumulators if loss.heads else (),
        model_metrics=ModelMetrics(metrics) if metrics else None,
    )


def _has_a_loss(model: keras.Model, loss: CompiledLoss, probe: ModelProbe) -> bool:
    return any(loss.losses) or overrides(model, "compute_loss") or probe.adds_own_losses
