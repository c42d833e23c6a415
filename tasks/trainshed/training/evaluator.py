"""Computes the loss and metrics of a validation or test split."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from trainshed.data.loader.batches import Batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Phase
from trainshed.runs.scores import COUNT, means_of
from trainshed.runs.stage_results import Charts
from trainshed.training.interfaces import (
    Accumulator,
    Array,
    Batch,
    Feed,
    Objective,
    Outputs,
    Scores,
    Tensor,
    signature_of,
)
from trainshed.training.joined_columns import apart, joined
from trainshed.training.metrics.classification import Ranking
from trainshed.training.prefetcher import on_device, one_ahead

_READ = ":read"


class ScoringParts(Protocol):
    """The members of a model's `Parts` that scoring needs."""

    @property
    def feed(self) -> Feed: ...

    @property
    def objective(self) -> Objective: ...

    @property
    def accumulators(self) -> Sequence[Sequence[Accumulator]]: ...

    @property
    def model_metrics(self) -> Accumulator | None: ...


class Evaluator:
    """Scores a split across workers: each calls `totals` on its share, and `scores` takes their sum.

    With `plot_every`, it also gathers what the report draws, and of a regression keeps one sample in that many.
    """

    def __init__(
        self, parts: ScoringParts, schema: Schema, batches: Batches, reporter: Reporter, plot_every: int | None = None
    ) -> None:
        self._parts, self._batches, self._reporter, self._plot_every = parts, batches, reporter, plot_every
        self._schema = schema
        owned = [
            (label, each) for label, some in enumerate(parts.accumulators) for each in some if each.names or plot_every
        ]
        self._labels, self._accumulators = [label for label, _ in owned], [each for _, each in owned]
        self._all = [*self._accumulators, *filter(None, [parts.model_metrics])]
        self._traced: list[Any] = []
        """Holds the traced function once there is one, and is shared with the evaluators of other batches."""
        self._names: list[str] = []
        self._sizes: list[int] = []
        self.confusion: Counter[tuple[int, int]] = Counter()
        """How often each label got each prediction in the last call of `totals`."""
        self.true_and_predicted: list[tuple[float, float]] = []

    def _score(self, batch: Batch, state: list[Tensor]) -> tuple[Any, ...]:
        scores = self._parts.objective(self._parts.feed(apart(batch), False), state, False)
        return scores.means, scores.count, scores.state, scores.predictions, scores.outputs

    def of(self, batch: Batch, state: Sequence[Tensor] | None = None) -> Scores:
        """Scores one batch. Without `state`, its rows start from zeros."""
        batch, shapes = joined(batch), self._parts.objective.state_shapes
        if not self._traced:
            signature = [signature_of(batch), [tf.TensorSpec((None, *shape)) for shape in shapes]]
            self._traced.append(tf.function(self._score, input_signature=signature, autograph=False))
        state = state or [np.zeros((len(batch["label"]), *shape), np.float32) for shape in shapes]
        return Scores(*self._traced[0](batch, state))

    def on(self, batches: Batches) -> "Evaluator":
        """Returns an evaluator of other batches of the same model, which need not trace it again."""
        other = copy.copy(self)
        other._batches = batches
        return other

    def totals(self, rank: int, workers: int, most: int | None = None) -> list[Array]:
        """Scores this worker's share of the split, or of `most` batches of it."""
        with self._reporter.during(Phase.SCORING):
            sums = self._sums(self._batches.scoring(rank, workers, most))
            if not sums:
                # A worker whose share is empty still needs the scores' names and shapes, to add its zeros.
                sums = dict.fromkeys(self._names or self._sums(self._batches.scoring(0, 1, 1)), 0.0)
                self._reset()
        states = [accumulator.totals() for accumulator in self._all]
        self._names, self._sizes = list(sums), [len(state) for state in states]
        return [np.array(list(sums.values())), *(array for state in states for array in state)]

    def scores(self, totals: Sequence[Array], must_have_all: bool = True) -> dict[str, float]:
        """Returns the number of samples and each score. After a loss that is not finite, only the means."""
        sums = {name: total for name, total in zip(self._names, totals[0].tolist(), strict=True) if name != _READ}
        scores = means_of(sums, self._schema.unit)
        if math.isfinite(scores["loss"]):
            states = self._states(totals)
            for accumulator, state in states[len(self._labels) :]:
                scores |= {name: each for name, each in accumulator.results(state).items() if name not in scores}
            for label, (accumulator, state) in zip(self._labels, states, strict=False):
                with suppress(*[] if must_have_all else [InputError]):
                    results = accumulator.results(state).items()
                    scores |= {self._schema.score_name(self._schema.labels[label], name): v for name, v in results}
        return scores

    def count(self, totals: Sequence[Array]) -> float:
        return float(totals[0][self._names.index(COUNT)])

    def samples_read(self, totals: Sequence[Array]) -> int:
        """Returns how many rows or tokens the model was given. Its scores may be over fewer, as under a mask."""
        return round(float(totals[0][self._names.index(_READ)]))

    def charts(self, totals: Sequence[Array]) -> Charts:
        rankings = (each.charts(state) for each, state in self._states(totals) if isinstance(each, Ranking))
        return next(rankings, Charts())

    def _states(self, totals: Sequence[Array]) -> list[tuple[Accumulator, list[Array]]]:
        arrays = iter(totals[1:])
        return [(each, list(islice(arrays, size))) for each, size in zip(self._all, self._sizes, strict=True)]

    def _reset(self) -> None:
        self.confusion, self.true_and_predicted = Counter(), []
        for accumulator in self._all:
            accumulator.reset()

    def _sums(self, batches: Iterable[Columns]) -> dict[str, float]:
        self._reset()
        sums: Counter[str] = Counter()
        state = None
        for batch in one_ahead(map(on_device, batches)):
            scores = self.of(batch, state if self._batches.rows_continue else None)
            means, count, state, predictions = scores.means, scores.count, scores.state, scores.predictions
            if predictions is not None:
                self.confusion.update(zip(batch["label"].numpy().tolist(), predictions.numpy().tolist(), strict=True))
            if scores.outputs:
                self._accumulate(scores.outputs, seen=round(sums[_READ]))
            sums.update({_READ: np.count_nonzero(batch["weight"]) if "weight" in batch else len(batch["label"])})
            sums.update({COUNT: float(count)} | {name: float(mean) * float(count) for name, mean in means.items()})
            self._reporter.note_progress()
        return dict(sums)

    def _accumulate(self, outputs: Sequence[Outputs], seen: int) -> None:
        for label, accumulator in zip(self._labels, self._accumulators, strict=True):
            accumulator.update(outputs[label])
        numbers = next((each for each in outputs if each.logits is None), None)
        if self._plot_every and numbers:
            rows = slice(-seen % self._plot_every, None, self._plot_every)
            true, predicted = numbers.labels.numpy()[rows], numbers.raw.numpy()[rows, 0]
            self.true_and_predicted += zip(true.tolist(), predicted.tolist(), strict=True)
