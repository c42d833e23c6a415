"""Runs the trained model on rows that are held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.batches import scoring_size_of
from trainshed.data.loader.blocks import is_plain_table
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import LABEL
from trainshed.launch.heartbeat import Reporter
from trainshed.runs.stage_results import Scores
from trainshed.training.build import BuiltModel
from trainshed.training.evaluator import Evaluator
from trainshed.training.images.batches import CentralViews
from trainshed.training.interfaces import Array, Outputs
from trainshed.training.labels.head import Head

_ROWS_OF_A_TABLE = 512


class Answers(NamedTuple):
    """What the model says of one label, for each row. It keeps a few numbers, however many classes there are."""

    truth: Array
    prediction: Array
    likeliest: Array | None = None
    """The probability of the likeliest class."""
    of_truth: Array | None = None
    of_second: Array | None = None
    """With two classes, the probability of the second."""

    def of_class(self, index: int) -> Array:
        assert self.of_second is not None
        return self.of_second if index else 1 - self.of_second


def _answers(head: Head, outputs: Outputs) -> Answers:
    truth = np.asarray(outputs.labels)
    if outputs.logits is None:
        return Answers(truth.astype(float), np.asarray(outputs.raw, float)[:, 0])
    logits = np.asarray(outputs.logits, float)
    shares = softmax(logits - (0 if head.shift is None else head.shift.numpy()), axis=1)
    second = shares[:, 1] if head.label.column.size == 2 else None
    return Answers(truth, logits.argmax(axis=1), shares.max(axis=1), shares[np.arange(len(truth)), truth], second)


@dataclass(frozen=True)
class _Given:
    """`Batches` of rows in memory."""

    columns: Columns
    scorer: "SampleScorer"
    rows_continue = False

    def training(self, batches: range) -> Columns:
        raise NotImplementedError

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        return self.scorer.batches(self.columns)


class SampleScorer:
    """Scores stored columns with the function that the evaluator has traced."""

    def __init__(self, built: BuiltModel, evaluator: Evaluator, reporter: Reporter) -> None:
        self._built, self._evaluator, self.note_progress = built, evaluator, reporter.note_progress
        schema, train = built.prepared.schema, built.run.recipe.train
        is_light = is_plain_table(schema) and built.run.recipe.model.builder is None
        self._size = (train.scoring_batch_size or _ROWS_OF_A_TABLE) if is_light else scoring_size_of(train)
        self._pixels = CentralViews(schema)

    def batches(self, columns: Columns) -> Iterator[Columns]:
        for start in range(0, len(columns[LABEL]), self._size):
            batch = {key: column[start : start + self._size] for key, column in columns.items()}
            yield self._pixels(self._built.prepared.packer(batch))
            self.note_progress()

    def scores(self, columns: Columns) -> Scores:
        """Returns the run's scores, less those that these rows do not allow, such as an AUC over one class."""
        evaluator = self._evaluator.on(_Given(columns, self))
        scores = evaluator.scores(evaluator.totals(0, 1), must_have_all=False)
        return {name: value for name, value in scores.items() if np.isfinite(value)}

    def loss(self, columns: Columns) -> float:
        found = np.array([(each.means["loss"], each.count) for each in map(self._evaluator.of, self.batches(columns))])
        return float(found[:, 0] @ found[:, 1] / max(found[:, 1].sum(), 1))

    def answers(self, columns: Columns) -> dict[str, Answers]:
        """Returns the answers for each label that is one class or one number."""
        found: dict[str, list[Answers]] = {}
        heads = [e for e in self._built.heads if label_kind(e.label).picks_one or label_kind(e.label).is_number]
        for batch in self.batches(columns) if heads else ():
            for head, outputs in zip(self._built.heads, self._evaluator.of(batch).outputs, strict=False):
                if head in heads and outputs.labels.shape.rank == 1:
                    found.setdefault(head.label.name, []).append(_answers(head, outputs))
        return {
            name: Answers(*(None if each[0] is None else np.concatenate(each) for each in zip(*some, strict=True)))  # type: ignore[arg-type]
            for name, some in found.items()
        }
