"""Statistics of a column that add up over slices of its rows, in bounded memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array

_QUANTILE_POINTS = 2048


@dataclass(frozen=True)
class Moments:
    """The count, mean and standard deviation of each column of numbers.

    No square of a value is ever formed, so a large offset cannot cancel the spread, and no scale overflows.
    """

    count: Array
    mean: Array
    std: Array

    @classmethod
    def of(cls, numbers: Array) -> "Moments":
        present = ~np.isnan(numbers)
        count = present.sum(axis=0)
        origin = np.nan_to_num(np.fmax.reduce(numbers, axis=0, initial=-np.inf), neginf=0.0)
        offsets = np.where(present, numbers - origin, 0)
        unit = np.maximum(np.abs(offsets).max(axis=0, initial=0), np.finfo(float).tiny)
        offsets = offsets / unit
        mean = offsets.sum(axis=0) / np.maximum(count, 1)
        variance = np.square(np.where(present, offsets - mean, 0)).sum(axis=0) / np.maximum(count, 1)
        return cls(count, origin + unit * mean, unit * np.sqrt(variance))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        ours, theirs = self.count / np.maximum(count, 1), other.count / np.maximum(count, 1)
        gap = other.mean - self.mean
        within = np.hypot(np.sqrt(ours) * self.std, np.sqrt(theirs) * other.std)
        mean = np.where(self.count > 0, self.mean + gap * theirs, other.mean)
        return Moments(count, mean, np.hypot(within, np.sqrt(ours * theirs) * gap))

    @property
    def scaling(self) -> dict[str, object]:
        return {"mean": self.mean.tolist(), "std": np.where(self.std > 0, self.std, 1).tolist()}


@dataclass(frozen=True)
class Extremes:
    """The smallest and the largest of some numbers."""

    low: float
    high: float

    @classmethod
    def of(cls, numbers: Array) -> "Extremes":
        return cls(float(numbers.min(initial=np.inf)), float(numbers.max(initial=-np.inf)))

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes(min(self.low, other.low), max(self.high, other.high))

    @property
    def range(self) -> list[float]:
        return [self.low, self.high] if self.low <= self.high else [0.0, 0.0]


def standardised(numbers: Array, fitted: dict[str, object]) -> Array:
    """Returns numbers in deviations from their mean. NaN becomes 0, and outliers stay within what float32 can sum."""
    scaled = (numbers.astype(np.float64) - np.asarray(fitted["mean"])) / np.asarray(fitted["std"])
    return np.asarray(np.nan_to_num(scaled).clip(-1e9, 1e9), np.float32)


@dataclass(frozen=True)
class Quantiles:
    """Evenly spaced order statistics, each standing for as many of the numbers."""

    points: Array
    count: int

    @classmethod
    def of(cls, numbers: Array) -> "Quantiles":
        return cls._thinned(np.sort(numbers), np.ones(len(numbers)))

    @classmethod
    def _thinned(cls, points: Array, weights: Array) -> "Quantiles":
        totals, kept = np.cumsum(weights), min(_QUANTILE_POINTS, round(weights.sum()))
        chosen = np.searchsorted(totals, (np.arange(kept) + 0.5) / max(kept, 1) * weights.sum())
        return cls(points[chosen], round(weights.sum()))

    def __add__(self, other: "Quantiles") -> "Quantiles":
        points = np.concatenate([self.points, other.points])
        weights = np.concatenate([np.full(len(q.points), q.count / max(1, len(q.points))) for q in (self, other)])
        order = np.argsort(points, kind="stable")
        return self._thinned(points[order], weights[order])

    def at(self, shares: Array | float) -> Array:
        return np.asarray(np.quantile(self.points if self.count else [0.0], shares, method="inverted_cdf"))


@dataclass(frozen=True)
class Counts:
    """How often each value occurs. Beyond `limit` different values, the rarest are forgotten along the way."""

    tables: tuple[pa.Table, ...]
    limit: int

    @classmethod
    def of(cls, values: pa.Array, counts: Array, limit: int) -> "Counts":
        return cls((pa.table({"value": values, "count": counts}).filter(counts > 0),), limit)

    def __add__(self, other: "Counts") -> "Counts":
        joined = Counts(self.tables + other.tables, self.limit)
        # Summing only once the tables have doubled keeps the work in proportion to the rows.
        if sum(map(len, joined.tables)) < 2 * len(self.tables[0]) + 2**16:
            return joined
        table = joined._summed()
        return Counts((joined.commonest(self.limit) if len(table) > self.limit else table,), self.limit)

    def _summed(self) -> pa.Table:
        sums = pa.concat_tables(self.tables).group_by("value", use_threads=False).aggregate([("count", "sum")])
        return pa.table({"value": sums["value"], "count": sums["count_sum"]})

    def commonest(self, most: int | None = None, min_count: int = 1) -> pa.Table:
        table = self._summed()
        table = table.filter(pc.greater_equal(table["count"], min_count))
        return table.take(pc.sort_indices(table, [("count", "descending"), ("value", "ascending")]).slice(0, most))


@dataclass(frozen=True)
class StatsTuple:
    """Several statistics that add up side by side."""

    each: tuple[Any, ...]

    def __add__(self, other: "StatsTuple") -> "StatsTuple":
        return StatsTuple(tuple(ours + theirs for ours, theirs in zip(self.each, other.each, strict=True)))
