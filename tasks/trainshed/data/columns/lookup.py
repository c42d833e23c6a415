"""Turns texts into indices, through a vocabulary or by hashing. 0 is missing or padding, and 1 is unknown."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from farmhash import Fingerprint64

from trainshed.config.values import Positive
from trainshed.data.columns.column_type import Array, ColumnType, Fit
from trainshed.data.columns.statistics import Counts
from trainshed.data.columns.values import Texts
from trainshed.data.shards.earlier_model import extended
from trainshed.spec import Column

UNKNOWN, FIRST = 1, 2
Lookup = Callable[[Texts], Array]


def hashes(texts: pa.Array | Sequence[str]) -> Array:
    """FarmHash, which is also the hash of Keras's `Hashing` layer."""
    strings = texts.to_numpy(zero_copy_only=False) if isinstance(texts, pa.Array) else texts
    return np.fromiter(map(Fingerprint64, strings), np.uint64, len(strings))


def key_lookup(keys: Array) -> Callable[[Array], Array]:
    """Returns a function from numbers to their indices. Unlike Arrow's `index_in`, it sorts the keys only once."""
    order = np.argsort(keys)
    known, indices = keys[order], (order + FIRST).astype(np.int32)

    def find(wanted: Array) -> Array:
        found = np.full(len(wanted), UNKNOWN, np.int32)
        if len(known):
            # A search for sorted numbers stays in the cache.
            sorting = np.argsort(wanted)
            places = np.searchsorted(known, wanted[sorting]).clip(max=len(known) - 1)
            found[sorting] = np.where(known[places] == wanted[sorting], indices[places], UNKNOWN)
        return found

    return find


def vocabulary_lookup(values: Sequence[str]) -> Lookup:
    find = key_lookup(hashes(values))
    return lambda column: column.spread(find(hashes(column.texts)))


def grown(column: Column, values: int) -> Column:
    """Returns an earlier model's column with indices for this many values."""
    return replace(column, size=values + FIRST)


def _listing(values: Sequence[str]) -> bytes:
    return json.dumps(values, ensure_ascii=False, indent=0).encode()


class Indexed(ColumnType):
    """The options and the work that categories, ids, words and sequences share."""

    vocab_size: Positive = 1_000_000
    min_count: Positive = 1
    buckets: Positive | None = None

    def counted(self, column: Texts) -> Counts | int:
        return 0 if self.buckets else Counts.of(column.texts, column.counts, 2 * max(self.vocab_size, 1_000_000))

    def indexed(self, counts: Counts, name: str, shape: tuple[int, ...], noun: str) -> Fit:
        if self.buckets:
            return Fit({"column": Column(shape, "int32", name, self.buckets + 1), "about": f"{self.buckets:,} buckets"})
        values = counts.commonest(self.vocab_size, self.min_count)["value"].to_pylist()
        column = Column(shape, "int32", name, len(values) + FIRST)
        return Fit({"column": column, "unknown": UNKNOWN, "about": f"{len(values):,} {noun}"}, _listing(values))

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        # Hashing and subword tokenizers have no unknown value, and give the same indices every time.
        if fit.values.get("unknown") is None or earlier.values["unknown"] is None:
            return fit
        before = json.loads(earlier.file or b"[]")
        values = extended(before, json.loads(fit.file or b"[]"), self.vocab_size)
        # A length that was fitted stays too, since a model's weights may depend on it.
        shaped = fit if getattr(self, "max_length", None) else earlier
        column = replace(grown(earlier.values["column"], len(values)), shape=shaped.values["column"].shape)
        about = f"{len(before):,} values of the earlier model, and {len(values) - len(before):,} new ones"
        return Fit(shaped.values | {"column": column, "about": about}, _listing(values))

    def lookup(self, file: bytes | None) -> Lookup:
        if buckets := self.buckets:
            return lambda column: column.spread((1 + hashes(column.texts) % np.uint64(buckets)).astype(np.int32))
        return vocabulary_lookup(json.loads(file or b"[]"))
