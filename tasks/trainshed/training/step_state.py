"""Finds the variables, other than through the optimizer, that a training step changes."""

import logging
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from trainshed.training.hooks.own_steps import OwnTrainStep
from trainshed.training.inspection import all_layers, identity_of, is_float, is_seed, used_by, written_by
from trainshed.training.interfaces import Parts, Variable, signature_of
from trainshed.training.parts.probe import ModelProbe

_UNSEEDED = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "RandomShuffle")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepState:
    statistics: list[Variable]
    """The non-trainable weights that change, such as batch norm's means. The workers average their changes."""
    seeds: list[Variable]
    """The state of each of Keras's seed generators, which is set at each step."""


def step_state(model: keras.Model, parts: Parts, probe: ModelProbe | None) -> StepState:
    """Finds the statistics and seeds that a step changes. Without a probe, as for a user's parts, all that it may."""
    frozen = {id(weight) for layer in all_layers(model) if not layer.trainable for weight in layer.weights}
    statistics = [weight for weight in model.non_trainable_weights if is_float(weight) and id(weight) not in frozen]
    seeds = [variable for variable in model.variables if is_seed(variable)]
    if isinstance(parts.train_step, OwnTrainStep):
        traced, statistics = parts.train_step.traced, list(filter(is_float, parts.train_step.other_state))
    elif probe:
        traced = _traced_objective(parts, probe)
        written = set(map(identity_of, written_by(traced)))
        statistics = [weight for weight in statistics if identity_of(weight) in written]
    else:
        return StepState(statistics, seeds)
    if any(operation.type in _UNSEEDED for operation in traced.graph.get_operations()):
        log.warning("The model draws from tf.random, so a resume is not exact. Draw from keras.random instead.")
    # Keras's global generator belongs to no layer.
    owned = set(map(identity_of, seeds))
    return StepState(statistics, seeds + [v for v in used_by(traced) if is_seed(v) and identity_of(v) not in owned])


def _traced_objective(parts: Parts, probe: ModelProbe) -> Any:
    def loss(batch: Any) -> Any:
        return parts.objective(batch | {"number": tf.constant(0, tf.int64)}, probe.state(batch), True).means["loss"]

    return tf.function(loss, autograph=False).get_concrete_function(signature_of(probe.batch))
