"""Finds whole numbers that act as codes: each value says something of the label that its size does not."""

from collections.abc import Iterator

import numpy as np

from trainshed.data.columns.column_type import Array
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.row_sample import RowSample, sample_rows
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Schema

_MOST_ROWS, _MOST_CLASSES = 50_000, 10
# Values with this many rows on average cannot be learnt by heart, so they need no test.
_PLENTY = 100
_LEAST_RATIO, _CHANCE = 2.0, 1e-6


def _targets(schema: Schema, sample: RowSample) -> Iterator[Array]:
    """Yields the labels as numbers: a number's ranks, and a flag for each of the commonest classes."""
    for label in schema.labels:
        stored = sample.columns[label.key].reshape(len(sample), -1)
        values, places, counts = np.unique(stored, return_inverse=True, return_counts=True)
        if label_kind(label).is_number:
            yield (np.cumsum(counts) - counts / 2)[places.ravel()]
        else:
            yield from ((stored == value).any(axis=1) * 1.0 for value in values[np.argsort(-counts)[:_MOST_CLASSES]])


def _means(groups: Array, values: Array) -> Array:
    return np.asarray((np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups])


def tells_more(target: Array, numbers: Array, bins: Array, values: Array) -> bool:
    """Tests by an analysis of variance whether the values explain what a line within each bin leaves."""
    # Imported late, since parsing a DAG must stay quick.
    from scipy.special import fdtrc

    x, y = numbers - _means(bins, numbers), target - _means(bins, target)
    left = y - x * _means(bins, x * y) / np.maximum(_means(bins, x * x), 1e-12)
    explained, distinct = _means(values, left), len(np.unique(values))
    between, within = distinct - len(np.unique(bins)), len(values) - distinct
    if min(between, within) < 1:
        return False
    ratio = np.square(explained).sum() / between / max(np.square(left - explained).sum() / within, 1e-12)
    return bool(ratio > _LEAST_RATIO and fdtrc(between, within, ratio) < _CHANCE)


def codes_among(prepared: Prepared) -> frozenset[str]:
    """Returns the inputs that are worth an embedding for each value. For a mere quantity, that would only overfit."""
    rows, whole = prepared.manifest.splits["train"].rows, [e for e in prepared.schema.inputs if "value" in e.extras]
    found = [each for each in whole if rows >= _PLENTY * (each.extras["value"].size or 1)]
    if doubtful := [each for each in whole if each not in found]:
        sample = sample_rows(prepared, "train", _MOST_ROWS)
        targets, columns = list(_targets(prepared.schema, sample)), sample.columns
        for each in doubtful:
            given = columns[each.key][:, 0].astype(float), columns[each.key_of("bin")], columns[each.key_of("value")]
            found += [each] * any(tells_more(target, *given) for target in targets)
    return frozenset(each.input_name() for each in found)
