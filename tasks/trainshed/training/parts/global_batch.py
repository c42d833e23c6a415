"""Finds a loss that compares the rows of a batch, and gives it the rows of all workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.shards.schema import LABEL, ROW_WEIGHT
from trainshed.training.inspection import restoring, written_by
from trainshed.training.interfaces import Batch, Objective, Tensor, signature_of
from trainshed.training.parts.probe import ModelProbe

ComparesRows = Literal["in the loss", "in the layers"] | None
_DRAWS, _STANDARD_ERRORS = 16, 6


def differ(first: Callable[[], float], others: Callable[[], Sequence[float]], tolerance: float) -> bool:
    """Whether a loss equals none of the others, beyond rounding and beyond what its random draws explain."""
    gaps = np.array([np.subtract(others(), value := first()) for _ in range(2)])
    if not np.array_equal(*gaps):
        gaps = np.array([np.subtract(others(), first()) for _ in range(_DRAWS)])
    allowed = tolerance * (abs(value) + 0.01) + _STANDARD_ERRORS * gaps.std(axis=0) / np.sqrt(len(gaps))
    return bool(np.all(abs(gaps.mean(axis=0)) > allowed))


def tolerance_of(model: keras.Model) -> float:
    return 1e-4 if model.compute_dtype == "float32" else 0.05


def compares_rows(model: keras.Model, objective: Objective, probe: ModelProbe) -> ComparesRows:
    """Tells where rows meet, by whether the loss of a batch follows from those of its halves."""

    def losses(batch: Batch) -> Tensor:
        scores = objective(batch, probe.state(batch), False)
        added = [tf.cast(tf.reduce_sum(each), tf.float32) for each in probe.added_losses()]
        return tf.stack([scores.means["loss"], tf.cast(scores.count, tf.float32), *added])

    traced = tf.function(losses, autograph=False).get_concrete_function(signature_of(probe.batch))
    middle = len(probe.batch[LABEL]) // 2
    halves = [{key: each[rows] for key, each in probe.batch.items()} for rows in (slice(middle), slice(middle, None))]

    def depends(term: Callable[[Any], Any]) -> bool:
        def from_halves() -> list[float]:
            found = np.array([traced(half).numpy() for half in halves], float).T
            return [term(found) @ found[1] / max(found[1].sum(), 1), term(found).sum()]

        return differ(lambda: term(traced(probe.batch).numpy()), from_halves, tolerance_of(model))

    with restoring(written_by(traced)):
        if any(depends(itemgetter(place)) for place in range(2, traced.outputs[0].shape[0])):
            return "in the layers"
        # A regulariser counts once, also beside a sum over the rows, so the halves would count it twice.
        constant = sum(
            float(each.regularizer(each)) for each in model.trainable_weights if each.regularizer is not None
        )
        if not (depends(itemgetter(0)) and depends(lambda found: found[0] - found[2:].sum(axis=0) - constant)):
            return None
    return "in the layers" if probe.outputs_mix_rows(tolerance_of(model)) else "in the loss"


@dataclass(frozen=True)
class GlobalBatch:
    """Joins the workers' rows, so that each computes the whole batch's loss, and the gradients of its own rows."""

    all_reduce: Callable[[Sequence[Tensor]], list[Tensor]]
    rows: range
    size: int
    with_inputs: bool
    """Whether the loss gets the model's inputs too, as `compute_loss` does."""

    @property
    def share(self) -> float:
        return len(self.rows) / self.size

    def _placed(self, own: Tensor) -> Tensor:
        around = [[self.rows.start, self.size - self.rows.stop], *[[0, 0]] * (own.shape.rank - 1)]
        return tf.ensure_shape(tf.pad(own, around), (self.size, *own.shape[1:]))

    def __call__(self, batch: Batch, prediction: Any) -> tuple[Batch, Any]:
        keys = [
            key for key in batch if batch[key].shape.rank and (self.with_inputs or key.startswith((LABEL, ROW_WEIGHT)))
        ]
        outputs = keras.tree.flatten(prediction)
        own = [*(batch[key] for key in keys), *outputs]
        # Both types hold the values exactly, and every all-reduce takes them.
        sent = [tf.cast(tf.stop_gradient(each), "float64" if each.dtype.is_integer else "float32") for each in own]
        sums = self.all_reduce(list(map(self._placed, sent)))
        whole = [tf.cast(tf.stop_gradient(total), each.dtype) for total, each in zip(sums, own, strict=True)]
        # These terms are zero. They undo the weighting of this worker's gradients, which no other has for its rows.
        paths = [
            self._placed(each - tf.stop_gradient(each)) / self.share if each.dtype.is_floating else 0
            for each in outputs
        ]
        joined = [total + path for total, path in zip(whole[len(keys) :], paths, strict=True)]
        return {**batch, **dict(zip(keys, whole, strict=False))}, keras.tree.pack_sequence_as(prediction, joined)
