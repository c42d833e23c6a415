"""Infers a column's type from a sample of its values. docs/data-reference.md gives the rules."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns import values as arrow
from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array, BadValue
from trainshed.data.columns.parsing import as_numbers, parsed
from trainshed.data.columns.text import UNSPACED
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.files.discovery import IMAGE_ENDINGS
from trainshed.data.labels.one_class import MOST_GUESSED_CLASSES
from trainshed.data.readers.image_decoding import BadRecord, decode_image
from trainshed.data.readers.image_records import is_record
from trainshed.data.shards.schema import Spelling
from trainshed.data.tables.evidence import CHOICES, spelling_of

UNIQUE = "unique to each row"
_MOST_CATEGORIES = 1000
_FEWEST_ROWS_FOR_A_KEY = 20
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr)|^column\d+|^unnamed.*)$|[a-z]I[dD]$")
_VERSION_NAME = re.compile(r"(?i:version|(^|[\W_])(ver|build|firmware)$)")
_NUMBER_LIST = r"^\[([-+\d.,eE\s\[\]]|nan|NaN|null|None|inf)*\]$"
_IMAGE_NAME = f"(?is).*({'|'.join(map(re.escape, IMAGE_ENDINGS))})"
_FIRST_TEXTS = 200
# With fewer different numbers, a category loses nothing.
_FEWEST_AMONG_ODD_CELLS = 10
_MOST_ODD_CELLS, _FEWEST_CODES = 0.1, 0.02
_MOST_PLAIN_CLASSES, _MOST_UNEVEN = 20, 5
_CLASS_WORDS = {"class", "label", "category", "type", "kind", "code", "id", "digit", "species", "cluster", "status"}
_AMOUNT_WORDS = {
    *("count", "cnt", "num", "n", "quantity", "qty", "amount", "total", "units", "price", "cost", "sales"),
    *("age", "years", "months", "weeks", "days", "hours", "minutes", "seconds", "duration"),
}
_NO_IMAGES = "holds images, and a mask or another image cannot be a label. Name a class or a number"
_DECLARE = "write data.label as {NAME: %s}"


class LeftOut(NamedTuple):
    """Stands in for the type of a column that the model is not given."""

    reason: str


def _are_codes(name: str, texts: pa.Array, counts: Array) -> bool:
    """Whether digits name things and measure nothing: they have zeros in front, or are too many, or are versions."""
    is_code = ARROW.matches(texts, r"0\d+|\d{16,}")
    digits = texts.filter(ARROW.matches(texts, r"\d+"))
    have_one_width = len(digits) == len(texts) and len(pc.utf8_length(digits).unique()) == 1
    if is_code.any() and (have_one_width or counts[is_code].sum() >= _FEWEST_CODES * counts.sum()):
        return True
    is_version = ARROW.matches(texts, r"\d{1,3}(\.\d{1,3})*")
    # No date has a year of one digit, and no separator of thousands is followed by fewer than three.
    is_only_that = ARROW.matches(texts, r"\d{1,3}(\.\d{1,3})+\.\d|\d+\.0\.\d\d?|0\.\d+\.\d+")
    return bool(
        is_version.all() and (_VERSION_NAME.search(name) or counts[is_only_that].sum() >= _FEWEST_CODES * counts.sum())
    )


def spelt_as(name: str, column: arrow.Texts, spelling: Spelling) -> tuple[str, Array] | None:
    """Returns `numbers` or `dates` with the values, if that is what a column of text holds.

    A few other texts among many are taken for mistakes, which reading the column then names.
    """
    used = column.counts > 0
    texts, counts = column.texts.filter(used), column.counts[used]
    if _are_codes(name, texts, counts) or ARROW.matches(texts, r"true|false|\d+:\d\d(:\d\d)?").all():
        return None
    for kind, choices in CHOICES.items():
        spellings = [spelling_of(kind, choice, spelling) for choice in choices]
        some = texts[:: max(1, len(texts) // _FIRST_TEXTS)]
        if len(some) < len(texts) and all(parsed(some, kind, each).misfits.mean() > 0.5 for each in spellings):
            continue
        readings = [parsed(texts, kind, spellings[0])]
        readings += [parsed(texts, kind, each) for each in spellings[1:] if readings[0].misfits.any()]
        best = min(readings, key=lambda reading: int(reading.misfits.sum()))
        read, is_odd = ~np.isnan(best.values), np.all([each.misfits for each in readings], axis=0)
        # Five digits are a date only where the recipe says so.
        is_odd |= (kind == "dates") & ARROW.matches(texts, r"[-\d]\d*(\.\d*)?")
        are_few = is_odd.sum() <= 2 or counts[is_odd].sum() <= _MOST_ODD_CELLS * counts.sum()
        if read.any() and (not is_odd.any() or (are_few and (read & ~is_odd).sum() >= _FEWEST_AMONG_ODD_CELLS)):
            return kind, np.repeat(best.values, counts)
    return None


def input_type(name: str, values: pa.Array, spelling: Spelling, is_wanted: bool = False) -> str | LeftOut:
    """Returns a column's type. One that `is_wanted` by name is taken even if it is constant or a key."""
    kind = values.type
    if values.null_count == len(values):
        return "number" if is_wanted else LeftOut("empty")
    if arrow.is_mllib_vector(kind):
        return "vector"
    if is_record(kind) or (arrow.is_bytes(kind) and _is_image(values.drop_null()[0].as_py())):
        return "image"
    if arrow.is_list(kind):
        return _list_type(values)
    if pa.types.is_nested(kind):
        return LeftOut(f"of the type {kind}")
    column = clean_texts(values, spelling)
    distinct, present = len(np.unique(column.indices)), int(np.sum(column.indices >= 0))
    if not present or (distinct == 1 and not is_wanted):
        return "number" if is_wanted else LeftOut("constant" if present else "empty")
    if arrow.is_time(kind):
        return "datetime"
    is_long = pa.types.is_integer(kind) and ARROW.matches(column.texts, r"\d{16,}").all()
    if arrow.is_number(kind) and not pa.types.is_boolean(kind) and not is_long:
        return _number_type(name, arrow.as_floats(as_numbers(values, spelling)), is_wanted)
    if arrow.is_text(kind) and (spelt := spelt_as(name, column, spelling)):
        return "datetime" if spelt[0] == "dates" else _number_type(name, spelt[1], is_wanted)
    return _text_type(column.texts.filter(column.counts > 0), present, is_wanted)


def _is_image(data: bytes) -> bool:
    try:
        decode_image(data)
    except BadRecord as error:
        return not str(error).startswith("is not an image")
    return True


def _number_type(name: str, numbers: Array, is_wanted: bool) -> str | LeftOut:
    present = numbers[np.isfinite(numbers)]
    distinct = np.unique(present)
    if is_wanted:
        return "number"
    if len(distinct) == 1:
        # Then all that it tells is whether it is there.
        return "category"
    if len(distinct) < max(len(present), _FEWEST_ROWS_FOR_A_KEY) or np.any(distinct % 1):
        return "number"
    # Quantities such as prices may all differ by chance, but not if they lie this close together.
    expected_repeats = len(distinct) ** 2 / (2 * np.ptp(distinct))
    are_years = distinct[0] >= 1500 and distinct[-1] <= 2200
    return LeftOut(UNIQUE) if (expected_repeats > 10 and not are_years) or _KEY_NAME.search(name) else "number"


def _text_type(texts: pa.Array, present: int, is_wanted: bool) -> str | LeftOut:
    if ARROW.matches(texts, _IMAGE_NAME).all():
        return "image"
    if pc.all(pc.match_substring_regex(texts, _NUMBER_LIST)).as_py():
        return "vector" if len(pc.count_substring(texts, ",").unique()) == 1 else "sequence"
    words = pc.mean(pc.count_substring_regex(texts, rf"[{UNSPACED}]|[^\s{UNSPACED}]+")).as_py()
    if words >= 2.5 and len(texts) > min(100, present / 2):
        return "text"
    if len(texts) == present >= _FEWEST_ROWS_FOR_A_KEY and not is_wanted:
        return LeftOut(UNIQUE)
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


def label_type(values: pa.Array, spelling: Spelling, declared: str = "auto", name: str = "") -> str:
    """Returns the type of a label that is declared as `auto` or `classes`. Raises BadValue where that is in doubt."""
    if _are_flags(values):
        return "flags"
    if declared != "auto":
        return declared
    if arrow.is_list(values.type):
        return _set_type(values)
    if is_record(values.type) or (arrow.is_bytes(values.type) and _is_image(values.fill_null(b"")[0].as_py())):
        raise BadValue(0, _NO_IMAGES)
    column = clean_texts(values, spelling)
    texts = column.texts.filter(column.counts > 0)
    if arrow.is_number(values.type) and not pa.types.is_boolean(values.type):
        return _number_label(name, arrow.as_floats(values))
    if (
        arrow.is_text(values.type)
        and len(texts)
        and (spelt := spelt_as("", column, spelling))
        and spelt[0] == "numbers"
    ):
        return _number_label(name, spelt[1])
    if len(texts) and ARROW.matches(texts, _IMAGE_NAME).all():
        raise BadValue(0, _NO_IMAGES)
    if len(texts) and ARROW.matches(texts, r"(?s)\[.*\]").all():
        raise BadValue(0, f"holds lists. For a set of classes, {_DECLARE % 'classes'}")
    if len(texts) > max(_FEWEST_ROWS_FOR_A_KEY, 0.9 * len(values)):
        problem = f"has {len(texts):,} different values in {len(values):,} rows, so hardly a class could be learnt"
        raise BadValue(0, f"{problem}. Name another column or, if they are classes, {_DECLARE % 'class'}")
    return "class"


def _are_flags(values: pa.Array) -> bool:
    """Whether each row holds as many zeros and ones. As a set of classes, no row would need more than two."""
    values = values.drop_null()
    if len(values) and arrow.is_text(values.type):
        are_flags = ARROW.matches(values, r"\s*\[\s*[01](\.0)?(\s*,\s*[01](\.0)?)+\s*\]\s*").all()
        return bool(are_flags and len(pc.count_substring(values, ",").unique()) == 1)
    if not (arrow.is_list(values.type) and arrow.is_number(values.type.value_type)):
        return False
    lengths = np.unique(arrow.lengths_of(values))
    return bool(len(lengths) == 1 and lengths[0] > 1 and np.isin(arrow.as_floats(values.flatten()), (0, 1)).all())


def _set_type(values: pa.Array) -> str:
    lengths, items = arrow.present_items(values, None)
    if pa.types.is_floating(values.type.value_type) and not ARROW.matches(items.texts, r"-?\d+").all():
        raise BadValue(0, "holds lists of fractions. Make a column of each, and list those in data.label")
    pairs = np.unique(np.stack([np.repeat(np.arange(len(values)), lengths), items.indices]), axis=1)
    if np.mean(np.bincount(pairs[0], minlength=len(values)) < lengths) > _MOST_ODD_CELLS:
        problem = "repeats values within a row, as tags for each word do, and such a sequence cannot be a label"
        raise BadValue(0, f"{problem}. If their order and number do not matter, {_DECLARE % 'classes'}")
    return "classes"


def _number_label(name: str, numbers: Array) -> str:
    present = numbers[np.isfinite(numbers)]
    distinct, counts = np.unique(present, return_counts=True)
    if np.any(distinct % 1) or len(distinct) > MOST_GUESSED_CLASSES:
        return "number"
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    says_class, says_amount = (not each.isdisjoint(map(str.lower, words)) for each in (_CLASS_WORDS, _AMOUNT_WORDS))
    if len(distinct) <= 2 or (says_class and not says_amount):
        return "guessed_class"
    if (says_amount and not says_class) or (len(distinct) > _MOST_PLAIN_CLASSES and len(present) < 2 * len(distinct)):
        return "number"
    # Classes are numbered from 0 or 1 without a gap. So are counts, but those thin out towards an end.
    is_numbered = distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct)
    if is_numbered and counts.min() * _MOST_UNEVEN >= counts.max():
        return "guessed_class"
    problem = f"has {len(distinct)} different whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f}"
    raise BadValue(
        0, f"{problem}, which may be amounts or classes. Write data.label as {{NAME: number}} or {{NAME: class}}"
    )
