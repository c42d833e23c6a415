"""Describes how each column of the training data is distributed, and measures how far two such data sets differ."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field as Default

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.lookup import FIRST
from trainshed.data.labels.registry import label_kind
from trainshed.data.readers.image_decoding import decode_image
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import IMAGE, LABEL, Field
from trainshed.runs.stage_results import ColumnDrift
from trainshed.store.records import Record, Versioned

DISTRIBUTIONS = "distributions.json"
_SHARDS, _ROWS, _IMAGES = 4, 20_000, 200
_KEPT_VALUES = 50
_DRIFT = 0.1


class Distribution(Record):
    """A sample of one column, in its own units: percentiles of numbers, or the shares of values."""

    count: int
    missing: float = 0.0
    percentiles: list[float] = Default(default_factory=list)
    shares: dict[str, float] = Default(default_factory=dict)
    """The commonest first."""
    measure: str = "median"

    def __str__(self) -> str:
        parts = [f"{self.measure} {self.percentiles[50]:.4g}"] if self.percentiles else []
        parts += [f"{value[:24]} {share:.0%}" for value, share in list(self.shares.items())[:2]]
        return ", ".join([*parts, *[f"{self.missing:.0%} missing"] * (self.missing >= 0.005 or not parts)])


class Distributions(Versioned):
    format: int = 1
    columns: dict[str, Distribution]

    def shortened(self) -> "Distributions":
        def commonest(each: Distribution) -> Distribution:
            return each.model_copy(update={"shares": dict(list(each.shares.items())[:_KEPT_VALUES])})

        return Distributions(columns={name: commonest(each) for name, each in self.columns.items()})


def _of_numbers(numbers: Array, rows: int, measure: str = "median") -> Distribution:
    percentiles = np.percentile(numbers, range(101), method="inverted_cdf").tolist() if len(numbers) else []
    return Distribution(count=rows, missing=1 - len(numbers) / rows, percentiles=percentiles, measure=measure)


def _value_names(prepared: Prepared, field: Field) -> dict[int, str]:
    """Returns what each index stands for. Buckets and subwords have no names, and mean the same in every run."""
    if field.type == "words":
        return dict(enumerate(prepared.vocabulary))
    if field.unknown is None:
        return {}
    values = json.loads(prepared.read(field.file)) if field.file else field.fitted["values"]
    return dict(enumerate(values, start=FIRST)) | {field.unknown: "(rare)"}


def _of_indices(indices: Array, names: Mapping[int, str], rows: int, missing: float = 0.0) -> Distribution:
    found, first, counts = np.unique(indices, return_index=True, return_counts=True)
    order = np.lexsort((first, -counts))
    shares = {names.get(n, str(n)): count / len(indices) for n, count in zip(found[order], counts[order], strict=True)}
    return Distribution(count=rows, missing=missing, shares=shares)


def _of_values(prepared: Prepared, field: Field, rows: pa.Table) -> Distribution:
    indices, missing = column_array(rows, field.key), 0.0
    if field.type != "words":
        present = column_array(rows, field.key_of("mask")) > 0 if "mask" in field.extras else indices > 0
        indices, missing = indices[present], 1 - float(present.reshape(len(rows), -1).any(axis=1).mean())
    return _of_indices(indices, _value_names(prepared, field), len(rows), missing)


def _of_column(prepared: Prepared, field: Field, rows: pa.Table) -> Distribution:
    classes = label_kind(field).indices(column_array(rows, field.key)) if field.key.startswith(LABEL) else None
    if classes is not None:
        return _of_indices(classes, dict(enumerate(field.column.names or ())), len(rows))
    if field.type == "image":
        rows = rows.take(np.arange(0, len(rows), math.ceil(len(rows) / _IMAGES)))
        stored: Any = (
            rows[field.key].to_pylist() if field.encoded else column_array(rows, field.key).reshape(len(rows), -1)
        )
        images = map(decode_image, filter(None, stored)) if field.encoded else stored
        return _of_numbers(np.array([image.mean() for image in images]), len(rows), "brightness")
    if field.type == "datetime":
        # That time goes on is no drift.
        return Distribution(count=len(rows), missing=float(np.mean(column_array(rows, field.key_of("hour")) == 0)))
    if field.column.size and field.column.dtype == "int32":
        return _of_values(prepared, field, rows)
    numbers = column_array(rows, field.key).astype(np.float64).reshape(len(rows), -1)
    if field.type != "unscaled":
        numbers = numbers * np.ravel(field.fitted.get("std", 1)) + np.ravel(field.fitted.get("mean", 0))
    present = column_array(rows, field.key_of("bin")) > 0 if "bin" in field.extras else slice(None)
    return _of_numbers(numbers.mean(axis=1)[present], len(rows))


def distributions_of(prepared: Prepared) -> Distributions:
    shards = prepared.manifest.splits["train"].shards
    shards, samples = shards[:: math.ceil(len(shards) / _SHARDS)], []
    for shard in shards:
        most = (
            (_IMAGES if [each.key for each in prepared.schema.inputs] == [IMAGE] else _ROWS // _SHARDS)
            * _SHARDS
            // len(shards)
        )
        rows = np.random.default_rng(0).permutation(shard.rows)[:most]
        samples.append(read_table(prepared.folder / shard.name).take(rows))
    sample = pa.concat_tables(samples).combine_chunks()
    # A table of format 1 holds its columns as one vector, and plain text has no column for its label.
    fields = [each for each in prepared.schema.fields if each.key in sample.column_names]
    return Distributions(columns={each.name: _of_column(prepared, each, sample) for each in fields})


def _largest_gap(first: Array, second: Array) -> float:
    """Returns the largest gap between two cumulative distributions, allowing for float32's rounding."""
    slack = 1e-5 * max(np.ptp(first), np.ptp(second)) + 1e-6 * np.abs(first).max()

    def lead(ahead: Array, behind: Array) -> float:
        return float((np.searchsorted(ahead, ahead, "right") - np.searchsorted(behind, ahead + slack, "right")).max())

    return max(lead(first, second), lead(second, first), 0) / len(first)


def _column_drift(name: str, before: Distribution | None, now: Distribution | None) -> ColumnDrift:
    if before is None or now is None or (before.shares and now.percentiles) or (before.percentiles and now.shares):
        return ColumnDrift(name=name, before=str(before or "not used"), now=str(now or "not used"))
    distance, chance = abs(before.missing - now.missing), 1.36
    if before.percentiles and now.percentiles:
        distance = max(distance, _largest_gap(np.array(before.percentiles), np.array(now.percentiles)))
    if before.shares and now.shares:
        gaps = [share - now.shares.get(value, 0) for value, share in before.shares.items()]
        distance = max(distance, (sum(map(abs, gaps)) + abs(sum(gaps))) / 2)
        chance = max(chance, math.sqrt(len(gaps)) / 2)
    # Two small samples of the same data differ too.
    drifted = distance > _DRIFT + chance * math.sqrt(1 / before.count + 1 / now.count)
    return ColumnDrift(name=name, before=str(before), now=str(now), distance=round(distance, 3), drifted=drifted)


def drift_between(before: Distributions, now: Distributions) -> list[ColumnDrift]:
    """Returns every column, those that have moved most first."""
    found = [
        _column_drift(name, before.columns.get(name), now.columns.get(name)) for name in now.columns | before.columns
    ]
    return sorted(found, key=lambda column: (not column.drifted, -(column.distance or 0)))
