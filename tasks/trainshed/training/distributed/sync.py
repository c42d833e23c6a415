"""How workers stay in step: all-reduce at every step, or local steps with a round of averaging between them."""

from collections.abc import Sequence
from typing import Protocol

import keras
import tensorflow as tf

from trainshed.config.recipe import Sync
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.distributed.sparse_rows import merged
from trainshed.training.inspection import is_float
from trainshed.training.interfaces import Tensor, UpdateRule, Variable


class Synchronisation(Protocol):
    """How the workers combine their work. `synchronisation` picks the implementation for `sync.mode`.

    Attributes:
        variables: Its own state, such as an outer momentum. Snapshots hold the chief's copy.
        update_state_is_local: Whether the optimizer's state differs between workers, so that snapshots hold each one's.

    Example:
        class PlainAllReduce:
            variables = ()
            update_state_is_local = False

            def __init__(self, collectives):
                self.collectives = collectives

            def combine(self, gradients, exact):
                return self.collectives.all_reduce(gradients), self.collectives.all_reduce(exact)

            def begin(self): ...

            def end_round(self): ...
    """

    variables: Sequence[Variable]
    update_state_is_local: bool

    def combine(self, gradients: Sequence[Tensor], exact: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Sums tensors over the workers that take a step together. It is traced into the step.

        Args:
            gradients: This worker's gradients, weighted by its share of the samples. They may be sparse, and may be
                compressed for sending.
            exact: Tensors that must not be compressed: that share, and the changes in moving statistics.

        Returns:
            The sums of `gradients` and the sums of `exact`.
        """

    def begin(self) -> None:
        """Takes the current weights as the starting point. The loop calls it once they are set."""

    def end_round(self) -> None:
        """Makes all workers' weights equal. They call it together, before any validation, snapshot or stop."""


def _compressed_all_reduce(
    collectives: Collectives, settings: Sync, lossy: Sequence[Tensor], exact: Sequence[Tensor], merge_rows: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    # The first tensors travel last, and those of `exact` are the last to be ready.
    wires = [None] * len(exact) + [settings.compression] * len(lossy)
    sums = collectives.all_reduce([*exact, *lossy], wires, merge_rows)
    return sums[len(exact) :], sums[: len(exact)]


class AllReduce:
    """Synchronous data parallelism: all-reduces the gradients at every step."""

    variables: Sequence[Variable] = ()
    update_state_is_local = False

    def __init__(self, collectives: Collectives, settings: Sync, merge_rows: bool) -> None:
        self._collectives, self._settings, self._merge_rows = collectives, settings, merge_rows

    def combine(self, gradients: Sequence[Tensor], exact: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return _compressed_all_reduce(self._collectives, self._settings, gradients, exact, self._merge_rows)

    def begin(self) -> None:
        pass

    def end_round(self) -> None:
        pass


class LocalSteps:
    """Averages each worker's change since the last round, weighted by its share of the batch.

    A change is small beside the weights, so compression costs it little. `diloco` treats the mean change as a gradient
    for an outer Nesterov step.
    """

    def __init__(
        self,
        collectives: Collectives,
        settings: Sync,
        model: keras.Model,
        update: UpdateRule,
        statistics: Sequence[Variable],
        share: float,
    ) -> None:
        self._collectives, self._settings, self._share = collectives, settings, share
        self._merge_rows = update.merges_rows
        self.update_state_is_local = settings.optimizer_state == "local"
        self._weights = list(model.trainable_variables)
        # Scalars, such as the step count, are the same on all workers already.
        slots = [] if self.update_state_is_local else [v for v in update.variables if len(v.shape) and is_float(v)]
        self._others = [*statistics, *slots]
        self._anchors = [tf.Variable(tf.zeros_like(variable)) for variable in (*self._weights, *self._others)]
        outer = self._weights if settings.mode == "diloco" else []
        self.variables: Sequence[Variable] = [tf.Variable(tf.zeros_like(weight)) for weight in outer]
        self._round = tf.function(self._average, autograph=False)

    def combine(self, gradients: Sequence[Tensor], exact: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [merged(each) if self._merge_rows else each for each in gradients], list(exact)

    def begin(self) -> None:
        for anchor, variable in zip(self._anchors, (*self._weights, *self._others), strict=True):
            anchor.assign(variable)

    def end_round(self) -> None:
        self._round()

    def _average(self) -> None:
        variables, count = [*self._weights, *self._others], len(self._weights)
        changes = [(variable - anchor) * self._share for variable, anchor in zip(variables, self._anchors, strict=True)]
        # Rounding could take a variance or a second moment below zero, so only weights are compressed.
        moves, others = self._collectives.run(
            lambda: _compressed_all_reduce(self._collectives, self._settings, changes[:count], changes[count:])
        )
        momentum, rate = self._settings.outer_momentum, self._settings.outer_rate
        for index, velocity in enumerate(self.variables):
            moves[index] = rate * (moves[index] + momentum * velocity.assign(momentum * velocity + moves[index]))
        for variable, anchor, move in zip(variables, self._anchors, [*moves, *others], strict=True):
            variable.assign(anchor.assign_add(move))


def synchronisation(
    collectives: Collectives,
    settings: Sync,
    model: keras.Model,
    update: UpdateRule,
    statistics: Sequence[Variable],
    share: float,
) -> Synchronisation:
    return (
        AllReduce(collectives, settings, update.merges_rows)
        if settings.mode == "allreduce"
        else LocalSteps(collectives, settings, model, update, statistics, share)
    )
