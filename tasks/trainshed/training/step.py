"""The training step, and the traced function that takes several of them without returning to Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.config.recipe import Recipe
from trainshed.data.shards.permutation import mix
from trainshed.errors import InputError
from trainshed.runs.scores import COUNT
from trainshed.runs.snapshots import Compilation
from trainshed.training.cpu import scaled
from trainshed.training.devices import on_gpu
from trainshed.training.distributed.collectives import Collectives, bytes_in
from trainshed.training.distributed.sync import Synchronisation
from trainshed.training.interfaces import Batch, Parts, Tensor, Variable, signature_of
from trainshed.training.joined_columns import apart, joined
from trainshed.training.step_state import StepState
from trainshed.training.xla import Pass, compiled, ways_to_run

# A table that is no larger travels whole, which spares the round trips that agree on its rows.
_SMALL_TABLE = 2**16
# Compiling takes seconds, which a smaller model's update never earns back on a CPU.
_WEIGHTS_WORTH_COMPILING = 2**21


@dataclass(frozen=True)
class ControlFlags:
    """Decisions that the workers must agree on.

    They are all-reduced with each block's scores, so they cost no extra round trip.
    """

    stop: bool = False
    """Whether any worker was asked to stop."""
    save: bool = False
    block_steps: float = 0.0
    """How long the next block should be. Only the chief sets this and `save`."""
    timings: Sequence[float] = ()
    """A flat table in which each worker fills its own row, for the callbacks."""

    def to_array(self) -> NDArray[Any]:
        return np.array([self.stop, self.save, self.block_steps, *self.timings], np.float32)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> "ControlFlags":
        stop, save, block_steps, *timings = array.tolist()
        return cls(stop > 0, save > 0, block_steps, timings)


@dataclass(frozen=True)
class StepResults:
    """The results of a block of steps, summed over the workers."""

    sums: dict[str, NDArray[Any]]
    """The sample count and each metric's sum, with one value for each step."""
    bad_gradients: NDArray[np.bool_]
    flags: ControlFlags


class Stepper:
    """Takes training steps in one traced function: forward and backward pass, synchronisation and update."""

    def __init__(
        self,
        collectives: Collectives,
        model: keras.Model,
        parts: Parts,
        changed: StepState,
        sync: Synchronisation,
        recipe: Recipe,
        rows: int,
    ) -> None:
        self._collectives, self._parts, self._sync, self._recipe = collectives, parts, sync, recipe
        self._weights = list(model.trainable_variables)
        if not self._weights:
            raise InputError("The model has no trainable weights. Leave at least one layer trainable.")
        self._statistics, self._seeds = changed.statistics, changed.seeds
        self.state = [tf.Variable(tf.zeros((rows, *shape))) for shape in parts.objective.state_shapes]
        with tf.device("CPU"):
            # Another thread reads this for the watchdog, to tell a stuck worker from those that wait for it.
            self.marker = tf.Variable(0, dtype=tf.int64)
            self.gradient_bytes = tf.Variable([0.0, 0.0], dtype=tf.float64)
        self._model, self._row_counts_vary = model, False
        self._ways: dict[Compilation, Pass | None] = {}
        self._way: Compilation = "none"
        self._names: list[str] = []
        self._traced: dict[Compilation, Any] = {}

    def take(self, first_step: int, batches: Mapping[str, NDArray[Any]], flags: ControlFlags) -> StepResults:
        """Takes a block of steps in one call."""
        batches, own_flags = joined(batches), flags.to_array()
        table, all_flags = self.traced(batches, own_flags)(np.int64(first_step), batches, own_flags)
        *columns, bad_gradients = table.numpy().astype(np.float64).T
        return StepResults(
            dict(zip(self._names, columns, strict=True)), bad_gradients > 0, ControlFlags.from_array(all_flags.numpy())
        )

    def ways(self, batches: Mapping[str, NDArray[Any]]) -> list[Compilation]:
        """Returns the ways in which it can take a step. It takes the first, unless `use` names another."""
        if not self._ways:
            first = [
                {name: tf.convert_to_tensor(column[n]) for name, column in joined(batches).items()}
                for n in range(self._recipe.train.accumulate)
            ]
            is_whole = not (self._parts.train_step or getattr(self._parts.objective, "global_batch", None))
            own_pass = self._own_gradients if is_whole else None
            arguments = (tf.constant(0, tf.int64), first)
            self._ways = ways_to_run(own_pass, arguments, self._model, self._recipe, self._collectives)
            self._way = next(iter(self._ways))
        return list(self._ways)

    def use(self, way: Compilation) -> None:
        self._way = way

    def traced(self, batches: Mapping[str, NDArray[Any]], flags: NDArray[Any]) -> Any:
        self.ways(batches)
        if self._way not in self._traced:
            signature = [tf.TensorSpec((), tf.int64), signature_of(joined(batches)), tf.TensorSpec(flags.shape)]
            # AutoGraph would spend seconds on code that needs none, and Keras 3 keeps it out of layers anyway.
            self._traced[self._way] = tf.function(self._steps, input_signature=signature, autograph=False)
        return self._traced[self._way]

    def _steps(self, first_step: Tensor, batches: Batch, flags: Tensor) -> list[Tensor]:
        accumulate = self._recipe.train.accumulate
        count = tf.shape(batches["label"])[0] // accumulate

        def body(index: Tensor, rows: tf.TensorArray) -> tuple[Tensor, tf.TensorArray]:
            places = [index * accumulate + n for n in range(accumulate)]
            own = [{name: column[place] for name, column in batches.items()} for place in places]
            return index + 1, rows.write(index, self._step(first_step + tf.cast(index, tf.int64), own))

        start = (0, tf.TensorArray(tf.float32, size=count))
        table = tf.while_loop(lambda index, _: index < count, body, start, parallel_iterations=1)[1].stack()
        end = first_step + tf.cast(count, tf.int64)
        with self._waiting(end, after=[table]):
            sums: list[Tensor] = self._collectives.run(self._collectives.all_reduce, [tf.identity(table), flags])
        self._mark(2 * end, after=sums)
        return sums

    def _mark(self, value: Tensor, after: Sequence[Tensor]) -> tf.Operation:
        with tf.control_dependencies(tf.nest.flatten(after, expand_composites=True)):
            return self.marker.assign(value, read_value=False)

    def _waiting(self, step: Tensor, after: Sequence[Tensor]) -> Any:
        """Marks this worker as waiting for its peers, and returns the context in which to all-reduce.

        On the CPU an all-reduce may block the only thread, so it must follow the mark. A GPU need not wait for the
        host.
        """
        marked = self._mark(2 * step + 1, after)
        return tf.control_dependencies([] if on_gpu() else [marked])

    def _step(self, step: Tensor, batches: Sequence[Batch]) -> Tensor:
        self._reseed(step)
        self.gradient_bytes.assign([0.0, 0.0])
        if self._parts.train_step:
            return tf.stack([*self._own_step(step, batches[0]), 0.0])
        gradients, sums = self._collectives.run(self._combined_gradients, step, batches)
        if not (update := self._parts.update).takes_sparse_gradients:
            gradients = list(map(_dense, gradients, self._weights))
        (compiled(update.apply) if self._compiles_update(gradients) else update.apply)(gradients, step)
        # A sum is non-finite whenever one of its terms is, and costs one pass.
        values = [each.values if isinstance(each, tf.IndexedSlices) else each for each in gradients if each is not None]
        bad = ~tf.math.is_finite(tf.add_n([tf.cast(tf.reduce_sum(each), tf.float32) for each in values]))
        # Under float16 dynamic loss scaling overflows occasionally by design; the optimizer skips those steps.
        expected = self._recipe.train.precision == "mixed_float16"
        return tf.stack([*sums, 0.0 if expected else tf.cast(bad, tf.float32)])

    def _compiles_update(self, gradients: Sequence[Tensor]) -> bool:
        """Returns whether XLA compiles the update. It fuses Keras's passes over a weight, but needs fixed shapes."""
        has_rows = any(isinstance(each, tf.IndexedSlices) for each in gradients)
        if not self._parts.update.can_be_compiled or self._recipe.train.jit is False:
            return False
        if has_rows and (self._parts.update.merges_rows or self._row_counts_vary):
            return False
        return on_gpu() or sum(math.prod(weight.shape) for weight in self._weights) >= _WEIGHTS_WORTH_COMPILING

    def _reseed(self, step: Tensor) -> None:
        """Sets the random state from the seed, the rank and the step, so that no snapshot needs to hold it."""
        for number, state in enumerate(self._seeds):
            first, second = (mix(self._recipe.seed, self._collectives.rank, number, [0, 1]) % 2**30).tolist()
            state.assign(tf.cast(tf.stack([first + step, tf.constant(second, tf.int64)]), state.dtype))

    def _own_step(self, step: Tensor, batch: Batch) -> list[Tensor]:
        """Takes the model's own `train_step` outside the strategy, where Keras would scale the loss and clip first."""
        assert self._parts.train_step is not None
        count = tf.cast(tf.shape(batch["label"])[0], tf.float32)
        share = count / self._recipe.train.batch_size

        def all_reduce(gradients: Sequence[Tensor]) -> list[Tensor]:
            weighted = [_scaled(gradient, share) for gradient in gradients]
            return list(self._collectives.run(lambda: self._combined(step, weighted, share, None)))

        before = [tf.identity(variable) for variable in self._statistics]
        means = self._parts.train_step(self._parts.feed({**apart(batch), "number": step}, True), step, all_reduce)
        self._collectives.run(lambda: self._combined(step, [], share, before))
        self._names = [COUNT, *means]
        return [count, *(mean * count for mean in means.values())]

    def _combined_gradients(self, step: Tensor, batches: Sequence[Batch]) -> tuple[list[Tensor], list[Tensor]]:
        before = [tf.identity(variable) for variable in self._statistics]
        gradients, sums, weight = (self._ways[self._way] or self._own_gradients)(step, batches)
        self._row_counts_vary = any(
            isinstance(it, tf.IndexedSlices) and it.indices.shape[0] is None for it in gradients
        )
        if self._parts.update.merges_rows:
            by_rows = set(map(id, self._parts.update.row_weights))
            gradients = [
                each
                if each is None or id(table) in by_rows or math.prod(table.shape) > _SMALL_TABLE
                else _dense(each, table)
                for each, table in zip(gradients, self._weights, strict=True)
            ]
        return self._combined(step, gradients, weight, before), sums

    def _combined(
        self, step: Tensor, gradients: Sequence[Tensor], weight: Tensor, before: Sequence[Tensor] | None
    ) -> list[Tensor]:
        """All-reduces gradients that are weighted by this worker's share.

        The step's last call gives the statistics as they were `before` it. Averaging those too keeps all workers'
        models equal, so any of them can score or be saved.
        """
        sent = [gradient for gradient in gradients if gradient is not None]
        self.gradient_bytes.assign_add(bytes_in(sent))
        statistics = list(zip(self._statistics, before or (), strict=False))
        changes = [(now - old) * tf.cast(weight, old.dtype) for now, old in statistics]
        # Only the last bucket, which holds this weight, waits for the mark.
        with self._waiting(step, after=sent or changes):
            weight = tf.identity(weight)
        sums, (weight, *changes) = self._sync.combine(sent, [weight, *changes])
        self._mark(2 * step + (0 if before is None else 2), after=[weight, *sums])
        factor = tf.math.divide_no_nan(1.0, weight)
        for (variable, old), change in zip(statistics, changes, strict=True):
            variable.assign(old + change * tf.cast(factor, old.dtype))
        means = (_scaled(total, factor) for total in sums)
        return [None if gradient is None else next(means) for gradient in gradients]

    def _own_gradients(self, step: Tensor, batches: Sequence[Batch]) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Returns this worker's gradients, its metric sums and its share of the step's samples.

        The gradients are weighted by that share.
        """
        train = self._recipe.train
        nominal = float(train.accumulate * train.batch_size * np.prod(batches[0]["label"].shape[1:], dtype=int))
        state = [variable.read_value() for variable in self.state]
        totals: list[Tensor] = [None] * len(self._weights)
        rows = []
        for index, batch in enumerate(batches):
            # One batch after the other, so that only one's activations are in memory.
            with tf.control_dependencies(tf.nest.flatten([t for t in totals if t is not None], expand_composites=True)):
                batch = apart({name: tf.identity(column) for name, column in batch.items()})
            batch["number"] = step * train.accumulate + index
            with tf.GradientTape() as tape:
                scores = self._parts.objective(self._parts.feed(batch, True), state, True)
                count = tf.cast(scores.count, tf.float32)
                loss = self._parts.update.scale_loss(scores.means["loss"] * (count / nominal))
            totals = list(map(_added, totals, tape.gradient(loss, self._weights)))
            state = scores.state
            self._names = [COUNT, *scores.means]
            rows.append(tf.stack([count, *(mean * count for mean in scores.means.values())]))
        for variable, value in zip(self.state, state, strict=True):
            variable.assign(value)
        sums = tf.unstack(tf.add_n(rows))
        if all(total is None for total in totals):
            raise InputError("The loss depends on none of the model's trainable weights. Check the loss and the model.")
        return totals, sums, sums[0] / nominal


def _added(total: Tensor, gradient: Tensor) -> Tensor:
    if total is None or gradient is None:
        return gradient if total is None else total
    if isinstance(total, tf.IndexedSlices):
        values, indices = tf.concat([total.values, gradient.values], 0), tf.concat([total.indices, gradient.indices], 0)
        return tf.IndexedSlices(values, indices, total.dense_shape)
    return total + gradient


def _scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(_scaled(gradient.values, factor), gradient.indices, gradient.dense_shape)
    return None if gradient is None else scaled(gradient, tf.cast(factor, gradient.dtype))


def _dense(gradient: Tensor, weight: Variable) -> Tensor:
    return tf.zeros_like(weight) if gradient is None else tf.convert_to_tensor(gradient)
