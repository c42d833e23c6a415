"""Scores the predictor that ignores its inputs: each label's own, or for plain text each word's frequency."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array
from trainshed.data.labels.kind import Rowwise
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.blocks import blocked_rows
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared, Shard
from trainshed.data.shards.schema import TOKENS
from trainshed.runs.scores import COUNT
from trainshed.runs.uncertainty import Replicates

_MOST_TRAINING_SHARDS = 16


def _rowwise(prepared: Prepared) -> Rowwise | None:
    schema = prepared.schema
    predictors = [(label, each) for label in schema.labels if (each := label_kind(label).baseline(prepared, label))]

    def scored(table: pa.Table) -> dict[str, Array]:
        found = [(label, each(table)) for label, each in predictors]
        named = {schema.score_name(label, name): values for label, own in found for name, values in own.items()}
        return {COUNT: np.ones(len(table))} | named | {"loss": np.sum([own["loss"] for _, own in found], axis=0)}

    return scored if len(predictors) == len(schema.labels) else None


def _means(sums: Mapping[str, Any]) -> dict[str, Any]:
    powers = {name: 0.5 if name.rpartition("/")[2] == "rmse" else 1 for name in sums if name != COUNT}
    return {name: (sums[name] / np.maximum(sums[COUNT], 1)) ** power for name, power in powers.items()}


def baseline_scores(prepared: Prepared, split: str, start_token: str | None) -> dict[str, float]:
    """Returns its scores on a split, with the default losses and no weights."""
    if prepared.schema.sampling == "token_stream":
        return _unigram(prepared, split, start_token)
    scored, sums = _rowwise(prepared), Counter[str]()
    if scored is None:
        return {}
    for shard in prepared.manifest.splits[split].shards:
        sums.update({name: each.sum() for name, each in scored(read_table(prepared.folder / shard.name)).items()})
    return {name: float(mean) for name, mean in _means(sums).items()}


def baseline_replicates(prepared: Prepared, split: str) -> Replicates:
    """Returns the jackknife's replicates of those scores, on the blocks that the model is scored on."""
    if (scored := _rowwise(prepared)) is None:
        return {}
    files, (shards, rows, blocks) = prepared.manifest.splits[split].shards, blocked_rows(prepared, split)
    found = [scored(read_table(prepared.folder / files[n].name).take(rows[shards == n])) for n in np.unique(shards)]
    blocks = np.unique(blocks, return_inverse=True)[1]

    def left(values: Array) -> Array:
        return np.asarray(values.sum() - np.append(0, np.bincount(blocks, values))).clip(0)

    sums = {name: left(np.concatenate([each[name] for each in found])) for name in found[0]}
    return {name: each.tolist() for name, each in _means(sums).items()}


def _columns(prepared: Prepared, split: str, key: str) -> Iterator[tuple[Shard, Array]]:
    shards: Sequence[Shard] = prepared.manifest.splits[split].shards
    for shard in shards[:: math.ceil(len(shards) / _MOST_TRAINING_SHARDS) if split == "train" else 1]:
        yield shard, column_array(read_table(prepared.folder / shard.name), key)


def _cross_entropy(trained: Array, found: Array) -> float:
    """Returns the cross-entropy of two sets of counts. What training never saw counts as seen once."""
    floored = np.maximum(trained, found > 0)
    return float(-(found[found > 0] * np.log(floored[found > 0] / floored.sum())).sum() / found.sum())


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
