"""Reads a column's cells as numbers or dates, whether they come as text or with a type."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.spellings import Parsed, dates_in, missing_numbers, numbers_in, seconds_of_numbers
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import as_floats, as_texts, is_number, is_text, refuse_any, single, value_type
from trainshed.data.shards.schema import Spelling

SETTINGS = {"numbers": "decimal", "dates": "dates"}
"""For each kind of text, its key in `data.csv` and in a `Spelling`."""


def parsed(texts: pa.Array, kind: str, spelling: Spelling) -> Parsed:
    """Reads texts as `numbers` or `dates`. Arrow's own casts are tried first, since they are many times faster."""
    filled, none = pc.if_else(ARROW.is_in(texts, ["", *spelling.missing]), None, texts), np.zeros(len(texts), bool)
    with suppress(pa.ArrowInvalid):
        if kind == "dates":
            return Parsed(as_floats(filled.cast(pa.timestamp("us"))), none)
        if spelling.decimal in ("point", None):
            return Parsed(ARROW.numbers(filled), none)
    with np.errstate(invalid="ignore"):
        return (dates_in if kind == "dates" else numbers_in)(ARROW, texts, spelling)


def _from_texts(values: pa.Array, kind: str, spelling: Spelling) -> Array:
    column = as_texts(values)
    numbers, misfits = parsed(column.texts, kind, spelling)
    if misfits.any():
        key, noun = SETTINGS[kind], kind.removesuffix("s")
        if (known := getattr(spelling, key)) in (None, "mixed"):
            plainly = "2026-01-31" if kind == "dates" else "1234.5"
            problem = f"is no {noun}, or can be read in two ways. Write it like {plainly}, set data.csv.{key}"
        else:
            how = f"with {'a decimal' if kind == 'numbers' else 'the'} {known.replace('_', ' ')}"
            problem = f"is no {noun} {how}, as the training cells are. Correct it"
        remedy = "add it to data.csv.missing, or give the column another type in data.inputs"
        refuse_any(column.spread(misfits), f"holds {{}}, which {problem}, {remedy}", values)
    return column.spread(numbers, np.nan)


def as_numbers(values: pa.Array, spelling: Spelling) -> pa.Array:
    """Returns cells as float64 numbers, with nulls for those that stand for no value."""
    values = single(values)
    numbers = _from_texts(values, "numbers", spelling) if is_text(value_type(values)) else as_floats(values)
    return pa.array(numbers, mask=np.isnan(numbers) | np.isin(numbers, missing_numbers(spelling)))


def as_times(values: pa.Array, spelling: Spelling) -> pa.Array:
    """Returns cells as timestamps. A number means what its digits would as text."""
    values = single(values)
    seconds = None if is_text(value_type(values)) else as_floats(values)
    if seconds is not None and is_number(value_type(values)):
        # From 1e13 on, the digits may also spell a date and a time.
        are_counts = not np.any((np.abs(seconds) < 1e8) | (np.abs(seconds) >= 1e13)) and not spelling.missing
        seconds = seconds_of_numbers(ARROW, seconds) if are_counts else None
    seconds = _from_texts(values, "dates", spelling) if seconds is None else seconds
    micros = np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return pa.array(micros, pa.timestamp("us", "UTC"), mask=np.isnan(seconds))
