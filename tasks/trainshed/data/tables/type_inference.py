"""Infers a column's type from a sample of its values. docs/tables.md gives the rules."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns import values as arrow
from trainshed.data.columns.column_type import Array
from trainshed.data.columns.labels import MOST_GUESSED_CLASSES
from trainshed.data.columns.text import UNSPACED
from trainshed.data.files.discovery import IMAGE_ENDINGS
from trainshed.data.readers.image_decoding import BadRecord, decode_image
from trainshed.data.tables.spellings import SPELLINGS, parsed

_MOST_CATEGORIES = 1000
_FEWEST_ROWS_FOR_A_KEY = 20
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr)|^column\d+|^unnamed.*)$|[a-z]I[dD]$")
# A leading zero, or more digits than a float holds, makes a code of it.
_CODE = r"^0\d+$|^\d{16,}$"
_NUMBER_LIST = r"^\[[-+\d.,eE\s\[\]]*\]$"
_FIRST_TEXTS = 200


class LeftOut(NamedTuple):
    reason: str


def spelt_as(values: pa.Array) -> tuple[str, Array] | None:
    """Returns `numbers` or `dates` with the values, if that is what a column of text holds.

    One or two other texts among many are taken for mistakes, which reading the column then names.
    """
    column = arrow.as_texts(values)
    texts = column.texts
    if pc.any(pc.match_substring_regex(texts, _CODE)).as_py() or set(texts[:3].to_pylist()) <= {"true", "false", ""}:
        return None
    for kind, spellings in SPELLINGS.items():
        if min(parsed(texts[:_FIRST_TEXTS], kind, spelling).misfits.sum() for spelling in spellings) > 2:
            continue
        readings = [parsed(texts, kind, spelling) for spelling in spellings]
        best = min(readings, key=lambda reading: int(reading.misfits.sum()))
        read, unread = np.count_nonzero(~np.isnan(best.values)), (readings[0].misfits & readings[1].misfits).sum()
        if read and (not unread or (unread <= 2 and read >= 10)):
            return kind, column.spread(best.values, np.nan)
    return None


def input_type(name: str, values: pa.Array) -> str | LeftOut:
    kind = values.type
    if values.null_count == len(values):
        return LeftOut("empty")
    if arrow.is_mllib_vector(kind):
        return "vector"
    if arrow.is_list(kind):
        return _list_type(values)
    if pa.types.is_nested(kind):
        return LeftOut(f"of the type {kind}")
    if arrow.is_bytes(kind) and _is_image(values.drop_null()[0].as_py()):
        return "image"
    column = arrow.as_texts(values)
    distinct, present = len(np.unique(column.indices)), int(np.sum(column.indices >= 0))
    if distinct == 1:
        return LeftOut("constant" if present else "empty")
    if arrow.is_time(kind):
        return "datetime"
    if arrow.is_number(kind) and not pa.types.is_boolean(kind):
        # An infinite number is refused later, with its row.
        return _number_type(name, np.asarray(values) if pa.types.is_floating(kind) else arrow.as_floats(values))
    if arrow.is_text(kind) and (spelt := spelt_as(values)):
        return "datetime" if spelt[0] == "dates" else _number_type(name, spelt[1])
    return _text_type(column.texts.filter(column.counts > 0), present)


def _is_image(data: bytes) -> bool:
    try:
        decode_image(data)
    except BadRecord as error:
        return not str(error).startswith("is not an image")
    return True


def _number_type(name: str, numbers: Array) -> str | LeftOut:
    present = numbers[np.isfinite(numbers)]
    distinct = np.unique(present)
    if len(distinct) == 1:
        # Then all that it tells is whether it is there.
        return "category"
    if len(distinct) < max(len(present), _FEWEST_ROWS_FOR_A_KEY) or np.any(distinct % 1):
        return "number"
    # Quantities such as prices may all differ by chance, but not if they lie this close together.
    expected_repeats = len(distinct) ** 2 / (2 * np.ptp(distinct))
    return LeftOut("unique to each row") if expected_repeats > 10 or _KEY_NAME.search(name) else "number"


def _text_type(texts: pa.Array, present: int) -> str | LeftOut:
    endings = "|".join(map(re.escape, IMAGE_ENDINGS))
    if pc.all(pc.match_substring_regex(texts, f"(?i)({endings})$")).as_py():
        return "image"
    if pc.all(pc.match_substring_regex(texts, _NUMBER_LIST)).as_py():
        return "vector" if len(pc.count_substring(texts, ",").unique()) == 1 else "sequence"
    words = pc.mean(pc.count_substring_regex(texts, rf"[{UNSPACED}]|[^\s{UNSPACED}]+")).as_py()
    if words >= 2.5 and len(texts) > min(100, present / 2):
        return "text"
    if len(texts) == present >= _FEWEST_ROWS_FOR_A_KEY:
        return LeftOut("unique to each row")
    return "category" if len(texts) <= _MOST_CATEGORIES else "id"


def _list_type(values: pa.Array) -> str | LeftOut:
    items, is_regular, depth = values, True, 0
    while arrow.is_list(items.type):
        is_regular &= len(np.unique(arrow.lengths_of(items.drop_null()))) == 1
        items, depth = arrow.decoded(items.flatten()), depth + 1
    if not len(items):
        return LeftOut("empty")
    if arrow.is_number(items.type) and is_regular:
        return "vector"
    if depth == 1 and (arrow.is_text(items.type) or pa.types.is_integer(items.type)):
        return "sequence"
    return LeftOut(f"lists of {items.type}" + " that differ in length" * (not is_regular))


def label_type(values: pa.Array, reads_text: bool, many_are_numbers: bool) -> str:
    if arrow.is_list(values.type):
        return "classes"
    spelt = spelt_as(values) if reads_text and arrow.is_text(values.type) else None
    if spelt and spelt[0] == "numbers":
        numbers = spelt[1]
    elif arrow.is_number(values.type) and not pa.types.is_boolean(values.type):
        numbers = np.asarray(values.cast(pa.float64(), safe=False))
    else:
        return "class"
    distinct = np.unique(numbers[np.isfinite(numbers)])
    is_number = np.any(distinct % 1) or (many_are_numbers and len(distinct) > MOST_GUESSED_CLASSES)
    return "number" if is_number else "guessed_class"
