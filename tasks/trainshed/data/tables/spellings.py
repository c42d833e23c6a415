"""Reads numbers and dates that a file holds as text. Each has two spellings, which some values do not tell apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.values import as_texts, refuse_any
from trainshed.system.duckdb_session import connection

SPELLINGS = {"numbers": ("point", "comma"), "dates": ("day_first", "month_first")}
_NO_VALUE = pa.array(["", "?", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"])
_SIGN, _CURRENCY, _GAPS = "[-+\u2212]?", "$\u20ac\u00a3\u00a5", " '\u2019\u00a0\u202f"

_NAMED_MONTHS = ["%d %b", "%d %B", "%b %d", "%B %d"]
_DATES = r"""
    WITH cut AS (
        SELECT text, regexp_extract(
            text, '^(\pL+|\d+)(?:st|nd|rd|th)?[-/., ]+(\pL+|\d+)(?:st|nd|rd|th)?[-/., ]+(\d+)[,T ]*(.*)$',
            ['a', 'b', 'c', 'time']
        ) AS p FROM texts
    )
    SELECT epoch_us(CASE
        WHEN regexp_full_match(text, '\d{{8}}|\d{{4}}-\d\d') THEN try_strptime(text, ['%Y%m%d', '%Y-%m'])
        WHEN regexp_matches(text, '^\d{{4}}-\d\d-\d\d.*(Z|UTC|[-+]\d\d(:?\d\d)?)$') AND p.time <> ''
            THEN make_timestamp(epoch_us(try_cast(text AS TIMESTAMPTZ)))
        ELSE CASE WHEN length(p.a) = 4 AND p.a < ':' THEN try_strptime(concat_ws(' ', p.a, p.b, p.c), '%Y %m %d')
            ELSE try_strptime(concat_ws(' ', p.a, p.b, p.c), {formats}) END::DATE
            + CASE WHEN p.time = '' THEN TIME '00:00' ELSE try_strptime(
                p.time, ['%H:%M:%S', '%H:%M', '%H:%M:%S.%n', '%I:%M:%S %p', '%I:%M %p']
            )::TIMESTAMP::TIME END
    END) / 1e6 FROM cut
"""


def _numbers(texts: pa.Array, spelling: str) -> Array:
    point, group = (r"\.", ",") if spelling == "point" else (",", ".")
    digits = rf"((\d+|[1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"
    fits = pc.match_substring_regex(texts, rf"^{_SIGN}([{_CURRENCY}] ?{_SIGN})?{digits}[{_GAPS}]?[%{_CURRENCY}]?$")
    bare = pc.replace_substring_regex(pc.if_else(fits, texts, None), f"[{group}{_GAPS}{_CURRENCY}]|^[+]", "")
    for old, new in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        bare = pc.replace_substring(bare, old, new)
    bare = pc.if_else(pc.match_substring_regex(bare, r"^-?[\d.]+([eE][-+]?\d+)?$"), bare, None)
    booleans = pc.index_in(texts, pa.array(["false", "true"])).cast(pa.float64())
    return np.asarray(pc.coalesce(bare.cast(pa.float64()), booleans).to_numpy(zero_copy_only=False))


def _dates(texts: pa.Array, spelling: str) -> Array:
    orders = ["%d %m" if spelling == "day_first" else "%m %d", *_NAMED_MONTHS]
    query = _DATES.format(formats=[f"{order} {year}" for order in orders for year in ("%y", "%Y")])
    with connection().cursor() as cursor:
        cursor.register("texts", pa.table({"text": texts}))
        return np.asarray(cursor.sql(query).to_arrow_table().column(0).to_numpy(), np.float64)


_PARSERS: dict[str, Callable[[pa.Array, str], Array]] = {"numbers": _numbers, "dates": _dates}


class Parsed(NamedTuple):
    values: Array
    """Numbers or Unix seconds, with NaN for a text that stands for no value or that does not fit."""
    misfits: Array


def parsed(texts: pa.Array, kind: str, spelling: str) -> Parsed:
    if spelling == "point":
        try:
            plain = pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64())
            return Parsed(plain.to_numpy(zero_copy_only=False), np.zeros(len(texts), bool))
        except pa.ArrowInvalid:
            pass
    texts = pc.utf8_trim_whitespace(texts)
    values = _PARSERS[kind](texts, spelling)
    return Parsed(values, np.isnan(values) & ~np.asarray(pc.is_in(pc.utf8_lower(texts), _NO_VALUE)))


class Evidence(NamedTuple):
    """What some cells say about their spelling."""

    misfits: tuple[int, int]
    """For each spelling, how many different texts it cannot read."""
    doubtful: str | None
    """A text that both can read, as different values."""
    whole: bool

    def __add__(self, other: "Evidence") -> "Evidence":  # type: ignore[override]
        misfits = (self.misfits[0] + other.misfits[0], self.misfits[1] + other.misfits[1])
        return Evidence(misfits, self.doubtful or other.doubtful, self.whole and other.whole)


def evidence_of(values: pa.Array, kind: str) -> Evidence:
    column = as_texts(values)
    texts = column.texts.filter(column.counts > 0)
    first = parsed(texts, kind, SPELLINGS[kind][0])
    # Most files have plain digits in most cells, which both spellings read alike.
    varies = np.asarray(pc.match_substring_regex(texts, "[.,]" if kind == "numbers" else r"^\s*\d\d?\D+\d"))
    second = parsed(texts.filter(varies), kind, SPELLINGS[kind][1])
    differ = np.flatnonzero(varies)[np.abs(first.values[varies] - second.values) > 0]
    misfits = (int(first.misfits.sum()), int(first.misfits[~varies].sum() + second.misfits.sum()))
    whole = not varies.any() and bool(np.all(np.nan_to_num(first.values) % 1 == 0))
    return Evidence(misfits, texts[differ[0]].as_py() if len(differ) else None, whole)


def converted(values: pa.Array, kind: str, spelling: str) -> pa.Array:
    """Returns a column of text as float64 numbers or as timestamps."""
    column = as_texts(values)
    numbers, misfits = parsed(column.texts, kind, spelling)
    noun = f"{kind[:-1]} with {'a decimal ' if kind == 'numbers' else 'the '}{spelling.replace('_', ' ')}"
    refuse_any(
        column.spread(misfits),
        f"holds {{}}, which is no {noun}, as its other cells are. Correct it, add it to data.csv.missing, "
        "or give the column another type in data.inputs",
        values,
    )
    rows = column.spread(numbers, np.nan)
    if kind == "numbers":
        return pa.array(rows, mask=np.isnan(rows))
    return pa.array(
        np.round(np.nan_to_num(rows) * 1e6).astype(np.int64), pa.timestamp("us", "UTC"), mask=np.isnan(rows)
    )
