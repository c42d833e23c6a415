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
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import Texts
from trainshed.data.shards.earlier_model import extended
from trainshed.spec import Column

UNKNOWN, FIRST = 1, 2
Lookup = Callable[[Texts], Array]
SHORT_NUMBER = r"-?0*(\d{1,15}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d\d?)?"
"""A text that a program may have read as a number on its way, and that a float still tells from its neighbours."""


def hashes(texts: pa.Array | Sequence[str]) -> Array:
    """Returns each text's FarmHash, which is also the hash of Keras's `Hashing` layer."""
    strings = texts.to_numpy(zero_copy_only=False) if isinstance(texts, pa.Array) else texts
    return np.fromiter(map(Fingerprint64, strings), np.uint64, len(strings))


def key_lookup(keys: Array) -> Callable[[Array], Array]:
    """Returns a function from numbers to their indices. Unlike Arrow's `index_in`, it sorts the keys only once."""
    order = np.argsort(keys, kind="stable")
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


def numbers_among(texts: pa.Array) -> Array:
    """Returns each text's value if it is a short number, and else NaN."""
    return np.asarray(ARROW.numbers(ARROW.either(ARROW.matches(texts, SHORT_NUMBER), texts, "nan")))


def number_keys(values: Sequence[str]) -> tuple[Array, Array]:
    """Returns the numbers by which a vocabulary's values are also known, and their indices.

    pandas reads `01067` as 1067 and `1.50` as 1.5, and the 0.1 of a float32 column reaches Python as 0.10000000149.
    """
    numbers = numbers_among(pa.array(values, pa.string()))
    places = np.flatnonzero(~np.isnan(numbers))
    fractions = places[(numbers[places] % 1 != 0)]
    keys = np.concatenate([numbers[places], numbers[fractions].astype(np.float32)])
    return keys, FIRST + np.concatenate([places, fractions])


def value_lookup(values: Sequence[str]) -> Lookup:
    """Like `vocabulary_lookup`, and a text that is not among the values is looked for as a number."""
    by_text, (keys, indices) = key_lookup(hashes(values)), number_keys(values)
    by_number, indices = key_lookup(keys), np.concatenate([[0, UNKNOWN], indices])

    def find(column: Texts) -> Array:
        found = by_text(hashes(column.texts))
        if len(keys) and len(unknown := np.flatnonzero(found == UNKNOWN)):
            found[unknown] = indices[by_number(numbers_among(column.texts.take(unknown)))]
        return column.spread(found)

    return find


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

    def lookup(self, file: bytes | None, find: Callable[[Sequence[str]], Lookup] = vocabulary_lookup) -> Lookup:
        if buckets := self.buckets:
            return lambda column: column.spread((1 + hashes(column.texts) % np.uint64(buckets)).astype(np.int32))
        return find(json.loads(file or b"[]"))
