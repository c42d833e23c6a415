"""Each column type's encoder as graph operations. A test holds each to the one in `data.columns`."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.config.data import Csv
from trainshed.data.columns.datetime import PERIODS
from trainshed.data.columns.lookup import FIRST, UNKNOWN, hashes
from trainshed.data.columns.text import STANDS_ALONE
from trainshed.data.columns.values import AROUND_ITEMS, BRACKETED, SEPARATORS
from trainshed.data.shards.schema import Field
from trainshed.inference.raw.dates import calendar_of, seconds_of
from trainshed.inference.raw.images import pixels_of
from trainshed.training.interfaces import Array, Tensor

_HASHES = 2**63 - 1
_SPACES = r"[\p{Z}\t-\r\x1c-\x1f\x85]+"
# Arrow lowers each letter by itself, where TensorFlow looks at the letters around these.
_LOWERED = {"\u03a3": "\u03c3", "\u0130": "i"}

Encoded = dict[str, Tensor]
"""As a column type's encoder returns it."""


@dataclass(frozen=True)
class RawColumn:
    field: Field
    type: Any
    """Its column type, with the recipe's options."""
    file: bytes | None
    csv: Csv
    spelling: str | None

    def texts(self, given: Tensor) -> Tensor:
        return tf.where(tf.reduce_any(given[:, None] == self.csv.missing, 1), "", given) if self.csv.missing else given

    def seconds(self, given: Tensor) -> Tensor:
        return seconds_of(self.texts(given), self.field.name, self.csv.dates or self.spelling)

    def indices(self, texts: Tensor) -> Tensor:
        if buckets := self.type.buckets:
            return 1 + tf.strings.to_hash_bucket_fast(texts, buckets)
        return _in_vocabulary(json.loads(self.file or b"[]"), texts)


def _found(keys: Array, indices: Array, wanted: Tensor) -> Tensor:
    """A search in constants, since a lookup table would have to be set up by whatever loads the model."""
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


def _standardised(numbers: Tensor, field: Field) -> Tensor:
    mean, std = (np.asarray(field.fitted[name], np.float64) for name in ("mean", "std"))
    return tf.clip_by_value(_or_zero((tf.cast(numbers, tf.float64) - mean) / std), -1e9, 1e9)


def _number(column: RawColumn, numbers: Tensor) -> Encoded:
    # Rounded as the numbers are, or one that equals an edge could fall on its other side.
    edges = np.array(column.field.fitted["edges"], np.float32)
    present, known = tf.cast(~tf.math.is_nan(numbers), tf.int64), _or_zero(numbers)
    bins = 1 + tf.searchsorted(edges, known, out_type=tf.int64)
    encoded = {"": _standardised(numbers, column.field)[:, None], "bin": bins * present}
    if column.file:
        values = np.array(json.loads(column.file), np.float32)
        encoded["value"] = _found(values, FIRST + np.arange(len(values)), known) * present
    return encoded


def _category(column: RawColumn, given: Tensor) -> Encoded:
    texts = column.texts(given)
    return {"": column.indices(texts) * tf.cast(texts != "", tf.int64)}


def _padded(column: RawColumn, items: tf.RaggedTensor, keep_last: bool = False) -> Encoded:
    width, items = column.field.column.shape[0] or 1, tf.ragged.boolean_mask(items, items != "")
    items = items[:, -width:] if keep_last else items
    rows = items.with_values(column.indices(items.values)).to_tensor(shape=(None, width))
    return {"": rows, "mask": rows > 0}


def _text(column: RawColumn, given: Tensor) -> Encoded:
    texts = tf.strings.regex_replace(column.texts(given), "\u2019", "'")
    if column.type.lowercase:
        for letter, lowered in _LOWERED.items():
            texts = tf.strings.regex_replace(texts, letter, lowered)
        texts = tf.strings.lower(texts, "utf-8")
    spaced = tf.strings.regex_replace(tf.strings.regex_replace(texts, STANDS_ALONE, r" \1 "), _SPACES, " ")
    return _padded(column, tf.strings.split(spaced, " "))


def _sequence(column: RawColumn, given: Tensor) -> Encoded:
    bare, separator = tf.strings.regex_replace(column.texts(given), BRACKETED, r"\1"), column.type.separator
    items = tf.strings.split(bare if separator else tf.strings.regex_replace(bare, SEPARATORS, ","), separator or ",")
    around = f"[{re.escape(AROUND_ITEMS)}]+"
    return _padded(column, tf.strings.regex_replace(items, f"^{around}|{around}$", ""), keep_last=True)


def _datetime(column: RawColumn, given: Tensor) -> Encoded:
    seconds = column.seconds(given)
    angles = 2 * np.pi * (seconds[:, None] / PERIODS % 1)
    vector = tf.concat([_standardised(seconds, column.field)[:, None], tf.sin(angles), tf.cos(angles)], axis=1)
    return {"": _or_zero(vector)} | calendar_of(seconds)


def _image(column: RawColumn, files: Tensor) -> Encoded:
    one = tf.TensorSpec(column.field.column.shape, tf.uint8)
    return {"": tf.map_fn(lambda file: pixels_of(file, column.field), files, fn_output_signature=one)}


def _unscaled(column: RawColumn, numbers: Tensor) -> Encoded:
    filled = tf.where(tf.math.is_nan(numbers), tf.constant(column.field.fitted["mean"], numbers.dtype), numbers)
    return {"": tf.reshape(filled, (-1, *column.field.column.shape))}


def _numbers_of_its_shape(field: Field) -> tf.TensorSpec:
    shape = np.shape(field.fitted["mean"]) if field.type == "unscaled" else field.column.shape
    return tf.TensorSpec((None, *(() if (field.type, shape) == ("unscaled", (1,)) else shape)), field.column.dtype)


def _texts(field: Field) -> tf.TensorSpec:
    return tf.TensorSpec((None,), tf.string)


def _blob_image(column: RawColumn, files: Tensor) -> Encoded:
    if column.type.pixels == "encoded":
        return _image(column, files)
    return {"": tf.reshape(tf.io.decode_raw(files, tf.uint8), (-1, *column.type.shape))}


ENCODERS: dict[str, tuple[Callable[[Field], tf.TensorSpec], Callable[[RawColumn, Tensor], Encoded]]] = {
    "number": (lambda field: tf.TensorSpec((None,), tf.float32), _number),
    "category": (_texts, _category),
    "id": (_texts, _category),
    "text": (_texts, _text),
    "sequence": (_texts, _sequence),
    "datetime": (_texts, _datetime),
    "image": (_texts, _image),
    "vector": (_numbers_of_its_shape, lambda column, numbers: {"": _standardised(numbers, column.field)}),
    "blob": (_numbers_of_its_shape, lambda column, numbers: {"": numbers}),
    "blob_image": (_texts, _blob_image),
    "unscaled": (_numbers_of_its_shape, _unscaled),
    "unscaled_dates": (_texts, lambda column, given: _unscaled(column, column.seconds(given))),
    "one_hot": (_texts, lambda column, given: {"": _in_vocabulary(column.field.fitted["values"], column.texts(given))}),
}
"""By type, the tensor that a caller gives, and its encoder."""
