"""Arranges what the report shows of a model's mistakes: its confusion, and its worst slices."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainshed.config.metric_names import Mode
from trainshed.runs.analysis import FEWEST_ROWS_OF_A_SLICE, Slices
from trainshed.runs.class_scores import ClassScore, class_scores
from trainshed.runs.scores import COUNT

_LARGEST_MATRIX = 20
_LISTED_MISTAKES, _LISTED_CLASSES, _LISTED_SLICES = 15, 10, 8


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix or, where there are too many classes, the commonest mistakes."""

    classes: list[ClassScore]
    """All of them or, of too many, those that are found least often."""
    rows: list[list[tuple[int, float]]]
    """For each true class, each prediction's count and share. Empty where there are too many classes."""
    mistakes: list[tuple[str, str, int]]


def confusion(counts: Sequence[Sequence[int]], class_names: Sequence[str] | None, scored: float) -> Confusion | None:
    table, classes = {(label, chosen): count for label, chosen, count in counts}, class_scores(counts, class_names)
    if len(classes) > _LARGEST_MATRIX:
        names = {each.index: each.name for each in classes}
        wrong = [(names[label], names[chosen], count) for label, chosen, count in counts if label != chosen]
        # Only the commonest pairs are kept, and from a part of them no recall follows.
        known = [each for each in classes if each.rows and sum(table.values()) == scored]
        return Confusion(sorted(known, key=lambda e: e.right / e.rows)[:_LISTED_CLASSES], [], wrong[:_LISTED_MISTAKES])
    rows = [[table.get((label.index, chosen.index), 0) for chosen in classes] for label in classes]
    return Confusion(classes, [[(n, n / (sum(row) or 1)) for n in row] for row in rows], []) if classes else None


def worst_slices(slices: Slices, score: str, mode: Mode) -> list[tuple[str, str, float, float]]:
    """Returns the column, value, rows and score of the worst slices that have enough rows to tell."""
    found = [
        (column, value, scores[COUNT], scores[score])
        for column, values in slices.items()
        for value, scores in values.items()
        if score in scores and scores[COUNT] >= FEWEST_ROWS_OF_A_SLICE
    ]
    return sorted(found, key=lambda each: each[3], reverse=mode == "min")[:_LISTED_SLICES]
