"""Caffe's six solvers and its learning-rate policies."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import keras
import tensorflow as tf

from trainshed.caffe.graph.solver import Solver
from trainshed.caffe.graph.weight_matching import HISTORY_SLOTS
from trainshed.caffe.graph.wiring import Weight
from trainshed.training.interfaces import Tensor, UpdateRule, Variable


class SolverUpdate(UpdateRule):
    """The `UpdateRule` of a Caffe solver.

    It clips, adds the decay, and then applies the solver's rule. Momentum's history includes the learning rate.
    """

    def __init__(self, solver: Solver, learned: Mapping[Weight, Variable]) -> None:
        self._type, self._settings, self._learned = solver.type, solver.settings, learned
        self.iter_size: int = solver.settings.iter_size
        self.history: list[dict[Weight, Variable]] = [
            {
                weight: keras.Variable(
                    "zeros", variable.shape, "float32", False, name=f"history_{slot}_{variable.name}"
                )
                for weight, variable in learned.items()
            }
            for slot in range(HISTORY_SLOTS[solver.type])
        ]
        # Caffe passes at most one stepvalue in an iteration, even if they repeat or are out of order.
        values = (max(value, 0) for value in solver.settings.stepvalue)
        self._milestones = list(accumulate(values, lambda last, value: max(last + 1, value)))

    @property
    def variables(self) -> Sequence[Variable]:
        return [variable for slot in self.history for variable in slot.values()]

    def rate_drops(self, step: Tensor) -> Tensor:
        """Returns how often a step or multistep policy has lowered the rate by this step."""
        step = tf.cast(step, tf.int64)
        if self._settings.lr_policy == "step":
            return step // self._settings.stepsize
        milestones = self._milestones if self._settings.lr_policy == "multistep" else []
        return tf.reduce_sum(tf.cast(tf.constant(milestones, tf.int64) <= step, tf.int64))

    def learning_rate(self, step: Tensor) -> Tensor:
        settings, at = self._settings, tf.cast(step, tf.float64)
        gamma = tf.constant(settings.gamma, tf.float64)
        match settings.lr_policy:
            case "step" | "multistep":
                factor = gamma ** tf.cast(self.rate_drops(step), tf.float64)
            case "exp":
                factor = gamma**at
            case "inv":
                factor = (1 + gamma * at) ** -settings.power
            case "poly":
                factor = tf.nn.relu(1 - at / settings.max_iter) ** settings.power
            case "sigmoid":
                factor = tf.sigmoid(gamma * (at - settings.stepsize))
            case _:
                factor = tf.ones_like(at)
        return tf.cast(settings.base_lr * factor, tf.float32)

    def apply(self, gradients: Sequence[Tensor], step: Tensor) -> None:
        settings, rate = self._settings, self.learning_rate(step)
        if settings.clip_gradients >= 0 and gradients:
            # Caffe's limit is on the sum over iter_size batches, and we are given their mean.
            norm = tf.linalg.global_norm(list(gradients)) * self.iter_size
            shrink = tf.where(norm > settings.clip_gradients, settings.clip_gradients / norm, 1.0)
            gradients = [gradient * shrink for gradient in gradients]
        if self._type == "Adam":
            count = tf.cast(step + 1, tf.float64)
            first, second = (tf.constant(beta, tf.float64) for beta in (settings.momentum, settings.momentum2))
            rate *= tf.cast(tf.sqrt(1 - second**count) / (1 - first**count), tf.float32)
        for (weight, variable), gradient in zip(self._learned.items(), gradients, strict=True):
            if decay := settings.weight_decay * weight.spec.decay_mult:
                gradient += decay * (
                    tf.sign(variable.value) if settings.regularization_type == "L1" else variable.value
                )
            history = [slot[weight].value for slot in self.history]
            variable.value.assign_sub(self._change(gradient, rate * weight.spec.lr_mult, *history))

    def _change(self, gradient: Tensor, rate: Tensor, first: Variable, second: Variable = None) -> Tensor:
        settings = self._settings
        momentum, delta = settings.momentum, settings.delta
        match self._type:
            case "SGD":
                return _keep(first, momentum * first + rate * gradient)
            case "Nesterov":
                carried = momentum * first
                return (1 + momentum) * _keep(first, carried + rate * gradient) - carried
            case "AdaGrad":
                return rate * gradient / (tf.sqrt(_keep(first, first + tf.square(gradient))) + delta)
            case "RMSProp":
                return rate * gradient / (tf.sqrt(_blend(first, tf.square(gradient), settings.rms_decay)) + delta)
            case "AdaDelta":
                change = gradient * tf.sqrt((second + delta) / (_blend(first, tf.square(gradient), momentum) + delta))
                _blend(second, tf.square(change), momentum)
                return rate * change
            case _:
                squares = _blend(second, tf.square(gradient), settings.momentum2)
                return rate * _blend(first, gradient, momentum) / (tf.sqrt(squares) + delta)


def _keep(history: Variable, value: Tensor) -> Tensor:
    history.assign(value)
    return value


def _blend(history: Variable, value: Tensor, decay: float) -> Tensor:
    return _keep(history, decay * history + (1 - decay) * value)
