"""Brings a column of any Arrow type into the few forms that column types work on."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from trainshed.data.columns.column_type import Array, BadValue

BRACKETED, SEPARATORS, AROUND_ITEMS = r"^\s*\[(.*)\]\s*$", r"[,;|]", " \t\"'"
"""How a list is spelt as text."""
EMPTY = "is empty. Fill it in, or drop such rows in data.prepare"
_OTHER_TYPE = "Give the column another type in data.inputs, or convert it in data.prepare"


def value_type(values: pa.Array | pa.Field) -> pa.DataType:
    return values.type.value_type if pa.types.is_dictionary(values.type) else values.type


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_duration)
    return any(test(kind) for test in tests)


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_mllib_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and set(kind.names) == {"type", "size", "indices", "values"})


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def refuse_any(is_bad: ArrayLike, problem: str, values: pa.Array | None = None) -> None:
    """Raises BadValue for the first bad value, if there is one. `{}` in the problem stands for it."""
    if np.any(is_bad):
        position = int(np.argmax(is_bad))
        shown = "" if values is None else f"{values[position].as_py()!r:.60}"
        raise BadValue(position, problem.replace("{}", shown, 1))


def wrong_type(values: pa.Array, wanted: str) -> BadValue:
    first = max(0, values.is_valid().index(True).as_py())
    return BadValue(first, f"has the type {value_type(values)}, and not {wanted}. {_OTHER_TYPE}")


def lengths_of(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def single(values: pa.Array) -> pa.Array:
    """Unwraps lists of one value, as formats without a schema give them."""
    if not is_list(values.type):
        return values
    lengths = lengths_of(values)
    refuse_any(lengths > 1, f"holds several values in one cell. {_OTHER_TYPE}")
    return values.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def as_floats(values: pa.Array) -> Array:
    """Returns float64 numbers, with NaN where one is missing. Times are in seconds."""
    values = decoded(single(values))
    kind = values.type
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    if not (is_number(kind) or is_time(kind)):
        raise wrong_type(values, "numbers")
    in_a_second = 1
    if is_time(kind) or pa.types.is_duration(kind):
        values = values.cast(pa.timestamp("s")) if pa.types.is_date(kind) else values
        in_a_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[values.type.unit]
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    numbers: Array = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / in_a_second
    return numbers


def complete_floats(values: pa.Array) -> Array:
    """Returns `as_floats`, and refuses a value that is missing or that float32 cannot hold."""
    numbers = as_floats(values)
    refuse_any(np.isnan(numbers), EMPTY)
    refuse_any(np.abs(numbers) > 1e38, "is infinite, or too large. Correct it, or drop such rows in data.prepare")
    return numbers


class Texts(NamedTuple):
    """A column as the few texts that it consists of. Work on those costs far less than on every row."""

    texts: pa.Array
    indices: Array
    """Each row's text. -1 stands for a missing value."""

    def spread(self, of_each_text: Array, missing: float = 0) -> Array:
        filler = np.full((1, *of_each_text.shape[1:]), missing, of_each_text.dtype)
        return np.concatenate([of_each_text, filler])[self.indices]

    @property
    def counts(self) -> Array:
        return np.bincount(self.indices + 1, minlength=len(self.texts) + 1)[1:]

    @property
    def array(self) -> pa.Array:
        return pa.DictionaryArray.from_arrays(pa.array(self.indices, pa.int32(), mask=self.indices < 0), self.texts)


def as_texts(values: pa.Array, keep_empty: bool = False) -> Texts:
    """Spells each value one way, whatever its type: 7 and 7.0 are both "7"."""
    values = single(values)
    if pa.types.is_null(values.type):
        values = values.cast(pa.string())
    if pa.types.is_nested(value_type(values)):
        raise wrong_type(values, "single values")
    # A few rows of a large part would otherwise pay for all its texts.
    is_encoded = pa.types.is_dictionary(values.type) and len(values.dictionary) <= len(values)
    encoded = values if is_encoded else decoded(values).dictionary_encode()
    texts = _spelt(encoded.dictionary)
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.utf8_normalize(texts, "NFC")
    indices = np.asarray(encoded.indices.cast(pa.int32()).fill_null(-1))
    absent = np.asarray(texts.is_null() if keep_empty else pc.equal(texts, "").fill_null(True))
    if absent.any():
        indices = np.where(np.append(absent, True)[indices], -1, indices)
    return Texts(texts.fill_null(""), indices)


def _spelt(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        whole = (np.abs(numbers) < 2**63) & (numbers == np.round(numbers))
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        if pa.types.is_decimal(values.type):
            return pc.replace_substring_regex(values.cast(pa.string()), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
        return pc.if_else(np.isnan(numbers), None, pc.if_else(whole, integers, values.cast(pa.string())))
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.string())
    return pa.array([_text_or_hex(value) for value in values.to_pylist()], pa.string())


def _text_or_hex(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return (value or b"").hex()


def as_lists(values: pa.Array, separator: str | None) -> tuple[Array, pa.Array]:
    """Returns each row's number of items, and all the items. Text such as `a, b` or `["a", "b"]` is split."""
    if is_list(values.type):
        return lengths_of(values), values.flatten()
    if not is_text(value_type(values)):
        return np.ones(len(values), np.int64), values
    bare = pc.replace_substring_regex(decoded(values), BRACKETED, r"\1")
    lists = pc.split_pattern(bare, separator) if separator else pc.split_pattern_regex(bare, SEPARATORS)
    return lengths_of(lists), pc.utf8_trim(lists.flatten(), AROUND_ITEMS)


def present_items(values: pa.Array, separator: str | None) -> tuple[Array, Texts]:
    """Returns each row's number of items and all the items, as `as_lists` does, without those that are missing."""
    lengths, items = as_lists(values, separator)
    rows = np.repeat(np.arange(len(values)), lengths)
    try:
        texts, indices = as_texts(items)
    except BadValue as error:
        raise BadValue(int(rows[error.position]), error.problem) from None
    return np.bincount(rows[indices >= 0], minlength=len(values)), Texts(texts, indices[indices >= 0])


def padded(lengths: Array, items: Array, width: int, keep_last: bool = False, filler: int = 0) -> tuple[Array, Array]:
    """Returns each row's items, cut or filled up to `width`, and a mask of those that are there."""
    ends, mask = np.cumsum(lengths), np.arange(width) < lengths[:, None]
    starts = ends - (np.minimum(lengths, width) if keep_last else lengths)
    rows = np.full(mask.shape, filler, np.int32)
    rows[mask] = items[(starts[:, None] + np.arange(width))[mask]]
    return rows, mask.astype(np.uint8)
