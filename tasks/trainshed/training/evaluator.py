"""Scores a worker's share of a split."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.data.loader.batches import Batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Phase
from trainshed.runs.scores import COUNT
from trainshed.training.interfaces import Batch, Parts, Tensor, signature_of


class Evaluator:
    """Computes the loss and metrics for validation and testing."""

    def __init__(self, parts: Parts, batches: Batches, reporter: Reporter) -> None:
        self._parts, self._batches, self._reporter = parts, batches, reporter
        self._traced: Any = None
        self.confusion: Counter[tuple[int, int]] = Counter()
        """How often each label got each prediction in the last call of `sums`."""

    def _score(self, batch: Batch, state: list[Tensor]) -> tuple[dict[str, Tensor], Tensor, list[Tensor], Tensor]:
        scores = self._parts.objective(self._parts.feed(batch, False), state, False)
        return scores.means, scores.count, scores.state, scores.predictions

    def sums(self, rank: int, workers: int, most: int | None = None) -> dict[str, float]:
        """Returns the sample count and each metric's sum over this worker's share, or `most` batches of it."""
        with self._reporter.during(Phase.SCORING):
            self.confusion = Counter()
            sums = self._sums(self._batches.scoring(rank, workers, most), self.confusion)
            # A worker whose share is empty still needs the scores' names, to add its zeros to the others' sums.
            return sums or dict.fromkeys(self._sums(self._batches.scoring(0, 1, 1), Counter()), 0.0)

    def _sums(self, batches: Iterable[Columns], confusion: Counter[tuple[int, int]]) -> dict[str, float]:
        sums: Counter[str] = Counter()
        state = None
        shapes = self._parts.objective.state_shapes
        for batch in batches:
            if self._traced is None:
                signature = [signature_of(batch), [tf.TensorSpec((None, *shape)) for shape in shapes]]
                self._traced = tf.function(self._score, input_signature=signature, autograph=False)
            # Only text carries state here: its rows go on from batch to batch, and records do not.
            if state is None or "tokens" not in batch:
                state = [np.zeros((len(batch["label"]), *shape), np.float32) for shape in shapes]
            means, count, state, predictions = self._traced(batch, state)
            if predictions is not None:
                confusion.update(zip(batch["label"].tolist(), predictions.numpy().tolist(), strict=True))
            sums.update({COUNT: float(count)} | {name: float(mean) * float(count) for name, mean in means.items()})
            self._reporter.note_progress()
        return dict(sums)
