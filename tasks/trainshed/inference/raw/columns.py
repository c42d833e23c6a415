"""Each column type's encoder as graph operations. Every run holds them to those in `data.columns`."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.data.columns.cleaning import SPACE, missing_words, respelt
from trainshed.data.columns.datetime import CALENDAR, PERIODS
from trainshed.data.columns.lookup import FIRST, SHORT_NUMBER, UNKNOWN, hashes, number_keys
from trainshed.data.columns.spellings import DAY, Parsed, dates_in, days_to, missing_numbers, numbers_in
from trainshed.data.columns.text import STANDS_ALONE
from trainshed.data.columns.values import AROUND_ITEMS, BRACKETED, SEPARATORS
from trainshed.data.shards.schema import Field, Spelling
from trainshed.inference.raw.images import pixels_of
from trainshed.inference.raw.text_ops import GRAPH
from trainshed.training.interfaces import Array, Tensor

_HASHES = 2**63 - 1
# Arrow lowers each letter by itself, where TensorFlow looks at the letters around these.
_LOWERED = {"\u03a3": "\u03c3", "\u0130": "i"}

Encoded = dict[str, Tensor]
"""As a column type's encoder returns it."""


def type_of(field: Field) -> str:
    return str(field.declared.get("type", field.type))


@dataclass(frozen=True)
class RawColumn:
    """One input of the model, with all that its encoder needs."""

    field: Field
    type: Any
    """Its column type, with the recipe's options."""
    file: bytes | None
    spelling: Spelling

    @property
    def spec(self) -> tf.TensorSpec:
        """The tensor that a caller gives. Numbers are text if the training files did not write them plainly."""
        field, kind = self.field, type_of(self.field)
        if kind == "number" and self.spelling.is_plain:
            return tf.TensorSpec((None,), field.fitted.get("dtype", "float32"))
        if kind in ("vector", "blob", "unscaled"):
            shape = np.shape(field.fitted["mean"]) if kind == "unscaled" else field.column.shape
            shape = () if (kind, shape) == ("unscaled", (1,)) else shape
            return tf.TensorSpec((None, *shape), field.fitted.get("dtype", field.column.dtype))
        return tf.TensorSpec((None, None) if field.fitted.get("as_list") else (None,), tf.string)

    def texts(self, given: Tensor, keeps_spaces: bool = False) -> Tensor:
        texts = respelt(GRAPH, given, self.spelling, keeps_spaces)
        return tf.where(GRAPH.is_in(texts, missing_words(self.spelling)), "", texts)

    def read(self, rules: Callable[..., Parsed], given: Tensor, noun: str) -> Tensor:
        """Parses text, and fails the request if a cell does not fit."""
        values, misfits = rules(GRAPH, given, self.spelling)
        problem = f"The column {self.field.name} holds no {noun} as the training files write one:"
        with tf.control_dependencies([tf.Assert(~tf.reduce_any(misfits), [problem, tf.boolean_mask(given, misfits)])]):
            return tf.identity(values)

    def indices(self, texts: Tensor, or_as_numbers: bool = False) -> Tensor:
        if buckets := self.type.buckets:
            return 1 + tf.strings.to_hash_bucket_fast(texts, buckets)
        found = _in_vocabulary(values := json.loads(self.file or b"[]"), texts)
        keys, indices = number_keys(values if or_as_numbers else [])
        if not len(keys):
            return found
        is_number = GRAPH.matches(texts, SHORT_NUMBER)
        as_number = _found(keys, indices, GRAPH.numbers(tf.where(is_number, texts, "0")))
        return tf.where(is_number & (found == UNKNOWN), as_number, found)


def _found(keys: Array, indices: Array, wanted: Tensor) -> Tensor:
    """Returns each wanted key's index. It searches constants, since whatever loads a lookup table must set it up."""
    keys, first = np.unique(keys, return_index=True)
    if not len(keys):
        return tf.fill(tf.shape(wanted), np.int64(UNKNOWN))
    known = tf.constant(keys)
    places = tf.minimum(tf.searchsorted(known, wanted), len(keys) - 1)
    return tf.where(tf.gather(known, places) == wanted, tf.gather(indices[first], places), np.int64(UNKNOWN))


def _in_vocabulary(values: Sequence[str], texts: Tensor) -> Tensor:
    # TensorFlow cannot compose accents, so the other spelling is a key too.
    accented = [number for number, value in enumerate(values) if not value.isascii()]
    spelt = [*values, *(unicodedata.normalize("NFD", values[number]) for number in accented)]
    indices = FIRST + np.array([*range(len(values)), *accented], np.int64)
    keys = (hashes(spelt) % np.uint64(_HASHES)).astype(np.int64)
    return _found(keys, indices, tf.strings.to_hash_bucket_fast(texts, _HASHES))


def _or_zero(numbers: Tensor) -> Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)


def _standardised(numbers: Tensor, fitted: Mapping[str, Any]) -> Tensor:
    mean, std = (np.asarray(fitted[name], np.float64) for name in ("mean", "std"))
    return tf.clip_by_value(_or_zero((tf.cast(numbers, tf.float64) - mean) / std), -1e9, 1e9)


def _numbers_of_one_kind(columns: Sequence[RawColumn], given: Sequence[Tensor], dtype: str) -> Iterator[Encoded]:
    fitted = [column.field.fitted for column in columns]
    read = [
        tf.cast(column.read(numbers_in, each, "number"), dtype) if each.dtype == tf.string else each
        for column, each in zip(columns, given, strict=True)
    ]
    numbers = tf.stack(read, axis=1)
    if missing := missing_numbers(columns[0].spelling):
        numbers = tf.where(tf.reduce_any(numbers[..., None] == missing, axis=-1), tf.constant(np.nan, dtype), numbers)
    low, high = np.array([each.get("range", (np.nan, np.nan)) for each in fitted], dtype).T
    numbers = tf.where(tf.math.is_inf(numbers), tf.where(numbers > 0, high, low), numbers)
    present, known = tf.transpose(tf.cast(~tf.math.is_nan(numbers), tf.int32)), tf.transpose(_or_zero(numbers))
    edges = np.array(list(zip_longest(*(each["edges"] for each in fitted), fillvalue=np.inf)), dtype).T
    bins = tf.unstack((1 + tf.searchsorted(edges, known)) * present, len(columns))
    scaling = {name: [each[name] for each in fitted] for name in ("mean", "std")}
    scaled = tf.split(tf.cast(_standardised(numbers, scaling), tf.float32), len(columns), axis=1)
    for place, column in enumerate(columns):
        encoded = {"": scaled[place], "bin": bins[place]}
        if column.file:
            values = np.array(json.loads(column.file), dtype)
            found = _found(values, FIRST + np.arange(len(values)), known[place])
            encoded["value"] = tf.cast(found, tf.int32) * present[place]
        yield encoded


def _numbers(columns: Sequence[RawColumn], given: Mapping[str, Tensor]) -> dict[str, Encoded]:
    """Encodes numbers as one block for each type, so that the graph does not grow with their count."""
    by_type: dict[str, list[RawColumn]] = {}
    for column in columns:
        by_type.setdefault(column.field.fitted.get("dtype", "float32"), []).append(column)
    encoded: dict[str, Encoded] = {}
    for dtype, some in by_type.items():
        names = [column.field.name for column in some]
        encoded |= zip(names, _numbers_of_one_kind(some, [given[name] for name in names], dtype), strict=True)
    return encoded


def _vector(column: RawColumn, numbers: Tensor) -> Encoded:
    return {"": _standardised(numbers, column.field.fitted) * tf.cast(tf.math.is_finite(numbers), tf.float64)}


def _category(column: RawColumn, given: Tensor) -> Encoded:
    texts = column.texts(given)
    return {"": column.indices(texts, or_as_numbers=True) * tf.cast(texts != "", tf.int64)}


def _padded(column: RawColumn, items: tf.RaggedTensor, keep_last: bool = False) -> Encoded:
    width, items = column.field.column.shape[0] or 1, tf.ragged.boolean_mask(items, items != "")
    items = items[:, -width:] if keep_last else items
    rows = items.with_values(column.indices(items.values)).to_tensor(shape=(None, width))
    return {"": rows, "mask": rows > 0}


def _text(column: RawColumn, given: Tensor) -> Encoded:
    texts = tf.strings.regex_replace(column.texts(given, keeps_spaces=True), "\u2019", "'")
    if column.type.lowercase:
        for letter, lowered in _LOWERED.items():
            texts = tf.strings.regex_replace(texts, letter, lowered)
        texts = tf.strings.lower(texts, "utf-8")
    spaced = tf.strings.regex_replace(tf.strings.regex_replace(texts, STANDS_ALONE, r" \1 "), f"{SPACE}+", " ")
    return _padded(column, tf.strings.split(spaced, " "))


def _sequence(column: RawColumn, given: Tensor) -> Encoded:
    if given.shape.rank == 2:
        return _padded(column, tf.RaggedTensor.from_tensor(given), keep_last=True)
    bare, separator = tf.strings.regex_replace(column.texts(given, True), BRACKETED, r"\1"), column.type.separator
    items = tf.strings.split(bare if separator else tf.strings.regex_replace(bare, SEPARATORS, ","), separator or ",")
    around = f"[{re.escape(AROUND_ITEMS)}]+"
    return _padded(column, tf.strings.regex_replace(items, f"^{around}|{around}$", ""), keep_last=True)


def _datetime(column: RawColumn, given: Tensor) -> Encoded:
    seconds = tf.round(column.read(dates_in, given, "date") * 1e6) / 1e6
    angles = 2 * np.pi * (seconds[:, None] / PERIODS % 1)
    vector = tf.concat([_standardised(seconds, column.field.fitted)[:, None], tf.sin(angles), tf.cos(angles)], axis=1)
    whole, present = tf.cast(tf.floor(_or_zero(seconds)), tf.int64), tf.cast(~tf.math.is_nan(seconds), tf.int64)
    days = whole // DAY
    # The months since 1970, by a guess that is off by one at most.
    guess = days * 4800 // 146_097
    months = guess - 1 + sum(tf.cast(days_to(1970, guess + n) <= days, tf.int64) for n in (1, 2))
    counted = {"month": months, "weekday": days + 3, "hour": whole // 3600}
    return {"": _or_zero(vector)} | {name: (1 + counted[name] % size) * present for name, size in CALENDAR.items()}


def _image(column: RawColumn, files: Tensor) -> Encoded:
    one = tf.TensorSpec(column.field.column.shape, tf.uint8)
    # AutoGraph would spend a second on code that needs none.
    decode = tf.autograph.experimental.do_not_convert(lambda file: pixels_of(file, column.field))
    return {"": tf.map_fn(decode, files, fn_output_signature=one)}


def _unscaled(column: RawColumn, numbers: Tensor) -> Encoded:
    filled = tf.where(tf.math.is_nan(numbers), tf.constant(column.field.fitted["mean"], numbers.dtype), numbers)
    return {"": tf.reshape(filled, (-1, *column.field.column.shape))}


def _blob_image(column: RawColumn, files: Tensor) -> Encoded:
    if column.type.pixels == "encoded":
        return _image(column, files)
    return {"": tf.reshape(tf.io.decode_raw(files, tf.uint8), (-1, *column.type.shape))}


ENCODERS: dict[str, Callable[[RawColumn, Tensor], Encoded]] = {
    "category": _category,
    "id": _category,
    "text": _text,
    "sequence": _sequence,
    "datetime": _datetime,
    "image": _image,
    "vector": _vector,
    "blob": lambda column, numbers: {"": numbers},
    "blob_image": _blob_image,
    "unscaled": _unscaled,
    "unscaled_dates": lambda column, given: _unscaled(column, column.read(dates_in, given, "date")),
    "one_hot": lambda column, given: {"": _in_vocabulary(column.field.fitted["values"], column.texts(given))},
}
TYPES = ("number", *ENCODERS)
"""Those that a graph can encode."""


def encoded_columns(columns: Sequence[RawColumn], given: Mapping[str, Tensor]) -> dict[str, Encoded]:
    """Encodes some columns. Their cells are given, and returned, by their names."""
    given = {each.field.name: tf.convert_to_tensor(given[each.field.name], each.spec.dtype) for each in columns}
    others = {e.field.name: e for e in columns if type_of(e.field) != "number"}
    encoded = {name: ENCODERS[type_of(column.field)](column, given[name]) for name, column in others.items()}
    return encoded | _numbers([each for each in columns if each.field.name not in others], given)
