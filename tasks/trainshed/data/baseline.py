"""Scores the trivial predictor: the commonest class, the mean, or each word's frequency."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from trainshed.data.columns.blob import BLOB
from trainshed.data.columns.column_type import Array
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared, Shard
from trainshed.data.shards.schema import TOKENS, Field

_MOST_TRAINING_SHARDS = 16


def baseline_scores(prepared: Prepared, split: str, start_token: str | None) -> dict[str, float]:
    """Returns its scores on a split, with the default losses and no weights. Only its net can score a blob."""
    schema, total = prepared.schema, 0.0
    scores: dict[str, float] = {}
    if schema.label.type == BLOB:
        return {}
    for label in schema.labels:
        if label.type == "next_word":
            own = _unigram(prepared, split, start_token)
        else:
            predictor = {"class": _commonest_class, "classes": _common_classes, "number": _mean}[label.type]
            own = predictor(prepared, split, label)
        scores |= {schema.score_name(label, name): float(value) for name, value in own.items()}
        total += own["loss"]
    return scores | {"loss": float(total)}


def _columns(prepared: Prepared, split: str, key: str) -> Iterator[tuple[Shard, Array]]:
    shards: Sequence[Shard] = prepared.manifest.splits[split].shards
    for shard in shards[:: math.ceil(len(shards) / _MOST_TRAINING_SHARDS) if split == "train" else 1]:
        yield shard, column_array(read_table(prepared.folder / shard.name), key)


def _cross_entropy(trained: Array, found: Array) -> float:
    """Returns the cross-entropy of two sets of counts. What training never saw counts as seen once."""
    floored = np.maximum(trained, found > 0)
    return float(-(found[found > 0] * np.log(floored[found > 0] / floored.sum())).sum() / found.sum())


def _commonest_class(prepared: Prepared, split: str, label: Field) -> dict[str, float]:
    counts = [prepared.manifest.splits[name].class_counts[label.key] for name in ("train", split)]
    classes = sorted({*counts[0], *counts[1]})
    trained, found = (np.array([some.get(index, 0) for index in classes]) for some in counts)
    return {"loss": _cross_entropy(trained, found), "accuracy": found[trained.argmax()] / found.sum(), "auc": 0.5}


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


def _common_classes(prepared: Prepared, split: str, label: Field) -> dict[str, float]:
    """Predicts the classes that most rows have. A row holds its classes' indices plus one, and then zeros."""
    size = (label.column.size or 0) + 1
    trained, rows = np.zeros(size), 0
    for shard, stored in _columns(prepared, "train", label.key):
        trained, rows = trained + np.bincount(stored, minlength=size), rows + shard.rows
    shares = np.clip(trained[1:], 0.5, rows - 0.5) / rows
    chosen, found, right = np.flatnonzero(shares > 0.5) + 1, np.zeros(size), 0
    for shard, stored in _columns(prepared, split, label.key):
        found += np.bincount(stored, minlength=size)
        by_row = stored.reshape(shard.rows, -1)
        right += np.sum(
            (np.isin(by_row, chosen).sum(axis=1) == len(chosen)) & ((by_row > 0).sum(axis=1) == len(chosen))
        )
    rows = prepared.manifest.splits[split].rows
    loss = -np.mean(found[1:] * np.log(shares) + (rows - found[1:]) * np.log1p(-shares)) / rows
    return {"loss": loss, "accuracy": right / rows, "auc": 0.5}


def _mean(prepared: Prepared, split: str, label: Field) -> dict[str, float]:
    sums = [(values.sum(dtype=float), len(values)) for _, values in _columns(prepared, "train", label.key)]
    mean, rows = np.divide(*np.sum(sums, axis=0)), prepared.manifest.splits[split].rows
    errors = (np.abs(values.astype(float) - mean) for _, values in _columns(prepared, split, label.key))
    absolute, squared = np.sum([(each.sum(), np.square(each).sum()) for each in errors], axis=0) / rows
    unit = label.scaling[1]
    return {
        "loss": squared / label.loss_unit**2,
        "mae": absolute * unit,
        "mse": squared * unit**2,
        "rmse": math.sqrt(squared) * unit,
    }
