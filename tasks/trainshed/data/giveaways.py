"""Finds inputs that give a label away: one that all but decides it, or a few numbers that add up to it."""

from collections.abc import Iterator

import numpy as np

from trainshed.data.columns.column_type import Array
from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field

_FEWEST_ROWS, _MOST_ROWS = 200, 20_000
_MOST_SUMMED, _MOST_NUMBERS = 5, 200
# The share of the baseline's error that is left.
_ALL_BUT_NONE, _NONE = 0.01, 1e-3


def _error_left(values: Array, labels: Array, are_classes: bool) -> float:
    """Answers for each row with the label of the row that has the next value, and returns that error over chance's."""
    # Rows of one value stay in their own order, so that only the value can tell their label.
    order = np.lexsort((np.random.default_rng(0).random(len(values)), values))
    ranked = labels[order]
    if are_classes:
        shares = np.unique(labels, return_counts=True)[1] / len(labels)
        changes = int(np.count_nonzero(ranked[1:] != ranked[:-1])) - (len(shares) - 1)
        expected = len(labels) * float(1 - shares @ shares)
        return changes / expected if expected > 1 / _ALL_BUT_NONE / 2 else 1.0
    return float(np.mean(np.square(np.diff(ranked))) / (2 * labels.var())) if labels.var() else 1.0


def _summands(numbers: dict[str, Array], labels: Array) -> list[str]:
    if not 1 < len(numbers) <= min(_MOST_NUMBERS, len(labels) / 10) or not labels.var():
        return []
    table = np.column_stack(list(numbers.values())).astype(float)
    table, wanted = table - table.mean(axis=0), (labels - labels.mean()) / labels.std()
    weights = np.linalg.lstsq(table, wanted)[0]
    names = [name for name, size in zip(numbers, abs(weights) * table.std(axis=0), strict=True) if size > 0.01]
    return names if np.mean(np.square(wanted - table @ weights)) < _NONE and len(names) <= _MOST_SUMMED else []


def giveaways(prepared: Prepared) -> Iterator[str]:
    """Yields a warning for each label that is given away, judging by the first training rows."""
    schema = prepared.schema
    inputs = [each for each in schema.inputs if each.type in ("number", "category", "datetime")]
    if not inputs or len(schema.inputs) < 2:
        return
    table = read_table(prepared.folder / prepared.manifest.splits["train"].shards[0].name).slice(0, _MOST_ROWS)
    if len(table) < _FEWEST_ROWS or any(each.key not in table.column_names for each in inputs):
        return

    def column(field: Field) -> Array:
        return column_array(table, field.key).reshape(len(table), -1)[:, 0]

    for label in (each for each in schema.labels if label_kind(each).picks_one or label_kind(each).is_number):
        are_classes = label_kind(label).picks_one
        labels = column(label).astype(float)
        names = [each.name for each in inputs if _error_left(column(each), labels, are_classes) < _ALL_BUT_NONE]
        if not (names or are_classes):
            names = _summands({each.name: column(each) for each in inputs if each.type == "number"}, labels)
        if listed := " and ".join(map(repr, names[:_MOST_SUMMED])):
            yield (
                f"The label '{label.name}' follows almost exactly from {listed}. "
                "If that is unknown when a prediction is needed, the scores flatter: list it in data.exclude."
            )
