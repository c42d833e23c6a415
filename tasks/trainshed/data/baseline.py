"""Scores the trivial predictor: the commonest class, the mean, or each word's frequency."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.blob import BLOB
from trainshed.data.columns.column_type import Array
from trainshed.data.loader.blocks import blocked_rows
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared, Shard
from trainshed.data.shards.schema import TOKENS, Field
from trainshed.runs.uncertainty import Replicates

_MOST_TRAINING_SHARDS = 16


Rowwise = Callable[[Array], dict[str, Array]]
"""Gives the trivial predictor's scores for each of some stored labels."""


def _rowwise(prepared: Prepared) -> Callable[[pa.Table], dict[str, Array]]:
    schema, kinds = prepared.schema, {"class": _commonest_class, "classes": _common_classes, "number": _mean}
    predictors = [(label, kinds[label.type](prepared, label)) for label in schema.labels]

    def scored(table: pa.Table) -> dict[str, Array]:
        found = [(label, each(column_array(table, label.key).reshape(len(table), -1))) for label, each in predictors]
        named = {schema.score_name(label, name): values for label, own in found for name, values in own.items()}
        return named | {"loss": np.sum([own["loss"] for _, own in found], axis=0)}

    return scored


def _means(sums: Mapping[str, Any], rows: Any) -> dict[str, Any]:
    return {name: (total / rows) ** (0.5 if name.rpartition("/")[2] == "rmse" else 1) for name, total in sums.items()}


def baseline_scores(prepared: Prepared, split: str, start_token: str | None) -> dict[str, float]:
    """Returns its scores on a split, with the default losses and no weights. Only its net can score a blob."""
    if prepared.schema.label.type in (BLOB, "next_word"):
        return {} if prepared.schema.label.type == BLOB else _unigram(prepared, split, start_token)
    scored, stored, sums = _rowwise(prepared), prepared.manifest.splits[split], Counter[str]()
    for shard in stored.shards:
        sums.update({name: each.sum() for name, each in scored(read_table(prepared.folder / shard.name)).items()})
    return {name: float(mean) for name, mean in _means(sums, stored.rows).items()}


def baseline_replicates(prepared: Prepared, split: str) -> Replicates:
    """Returns the jackknife's replicates of those scores, on the blocks that the model is scored on."""
    if prepared.schema.label.type in (BLOB, "next_word"):
        return {}
    scored, (shards, rows, blocks) = _rowwise(prepared), blocked_rows(prepared, split)
    files, keys = prepared.manifest.splits[split].shards, [label.key for label in prepared.schema.labels]
    tables = [
        read_table(prepared.folder / files[n].name).select(keys).take(rows[shards == n]) for n in np.unique(shards)
    ]
    blocks = np.unique(blocks, return_inverse=True)[1]

    def left(values: Array) -> Array:
        return np.asarray(values.sum() - np.append(0, np.bincount(blocks, values)))

    sums = {name: left(values).clip(0) for name, values in scored(pa.concat_tables(tables)).items()}
    return {name: each.tolist() for name, each in _means(sums, left(np.ones(len(blocks))).clip(1)).items()}


def _columns(prepared: Prepared, split: str, key: str) -> Iterator[tuple[Shard, Array]]:
    shards: Sequence[Shard] = prepared.manifest.splits[split].shards
    for shard in shards[:: math.ceil(len(shards) / _MOST_TRAINING_SHARDS) if split == "train" else 1]:
        yield shard, column_array(read_table(prepared.folder / shard.name), key)


def _cross_entropy(trained: Array, found: Array) -> float:
    """Returns the cross-entropy of two sets of counts. What training never saw counts as seen once."""
    floored = np.maximum(trained, found > 0)
    return float(-(found[found > 0] * np.log(floored[found > 0] / floored.sum())).sum() / found.sum())


def _commonest_class(prepared: Prepared, label: Field) -> Rowwise:
    counts = prepared.manifest.splits["train"].class_counts[label.key]
    classes = np.array(
        sorted({index for each in prepared.manifest.splits.values() for index in each.class_counts[label.key]})
    )
    # What training never saw counts as seen once.
    trained = np.array([counts.get(index, 1) for index in classes.tolist()])

    def scored(stored: Array) -> dict[str, Array]:
        own = np.searchsorted(classes, stored[:, 0])
        losses = -np.log(trained[own] / trained.sum())
        return {"loss": losses, "accuracy": own == trained.argmax(), "auc": np.full(len(own), 0.5)}

    return scored


def _unigram(prepared: Prepared, split: str, start_token: str | None) -> dict[str, float]:
    size = len(prepared.vocabulary)
    counts = np.zeros((2, size))
    for row, name in enumerate(("train", split)):
        for _, tokens in _columns(prepared, name, TOKENS):
            counts[row] += np.bincount(tokens, minlength=size)
    if start_token:
        counts[:, prepared.vocabulary.index(start_token)] = 0
    loss = _cross_entropy(counts[0], counts[1])
    return {"loss": loss, "perplexity": math.exp(loss)}


def _common_classes(prepared: Prepared, label: Field) -> Rowwise:
    """Predicts the classes that most rows have. A row holds its classes' indices plus one, and then zeros."""
    size = label.column.size or 0
    trained, rows = np.zeros(size + 1), 0
    for shard, stored in _columns(prepared, "train", label.key):
        trained, rows = trained + np.bincount(stored, minlength=size + 1), rows + shard.rows
    shares = np.clip(trained[1:], 0.5, rows - 0.5) / rows
    chosen, log_odds = np.flatnonzero(shares > 0.5) + 1, np.append(0, np.log(shares) - np.log1p(-shares))

    def scored(stored: Array) -> dict[str, Array]:
        right = (np.isin(stored, chosen).sum(axis=1) == len(chosen)) & ((stored > 0).sum(axis=1) == len(chosen))
        losses = -(np.log1p(-shares).sum() + log_odds[stored].sum(axis=1)) / size
        return {"loss": losses, "accuracy": right, "auc": np.full(len(stored), 0.5)}

    return scored


def _mean(prepared: Prepared, label: Field) -> Rowwise:
    sums = [(values.sum(dtype=float), len(values)) for _, values in _columns(prepared, "train", label.key)]
    mean, unit = np.divide(*np.sum(sums, axis=0)), label.scaling[1]

    def scored(stored: Array) -> dict[str, Array]:
        errors = np.abs(stored[:, 0].astype(float) - mean)
        squares = np.square(errors * unit)
        return {"loss": np.square(errors / label.loss_unit), "mae": errors * unit, "mse": squares, "rmse": squares}

    return scored
