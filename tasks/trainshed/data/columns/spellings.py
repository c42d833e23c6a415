"""The rules by which text is read as a number or a date. A cell's value follows from it and a `Spelling` alone."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from trainshed.data.columns.cleaning import NA_WORDS, SPACE, TRIM
from trainshed.data.columns.text_ops import TextOps
from trainshed.data.shards.schema import Spelling

DAY = 86_400
_NO_VALUE = r"(?i:|[?-]|n/?a|nan|nat|null|none|<na>|\\n|#(n/a|div/0!|value!|num!|ref!))"
_CURRENCY, _GAPS = "$\u20ac\u00a3\u00a5", " '\u2019"
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|[-+]?(?i:inf|infinity)"
_NUMBER_WORDS = [("(?i)^true$", "1"), ("(?i)^false$", "0"), ("(?i)infinity$|inf$|\u221e$", "inf")]
# Accountants put a negative amount in brackets.
_NEGATIVE = [("\u2212", "-"), (r"^\(([^-+]*)\)$", r"-\1")]

_MONTHS = "jan(uary)? feb(ruary)? mar(ch)? apr(il)? may june? july? aug(ust)? sep(tember|t)? oct(ober)? nov(ember)?"
_GAP, _DAY, _YEAR, _REST = "[-/., ]+", r"(\d\d?)", r"(\d{4}|\d\d)", r"($|\D.*)"
_ABOVE_12 = r"(1[3-9]|[23]\d)"
# Each rule brings a date to "=YEAR MONTH DAY|TIME", after which no other rule matches it.
_WITH_NAMES = [
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r"(?i)(\d)(st|nd|rd|th)\b", r"\1"),
    *((f"(?i){name}", f" @{number} ") for number, name in enumerate([*_MONTHS.split(), "dec(ember)?"], start=1)),
    (rf"^ @(\d+){_GAP}{_DAY}{_GAP}{_YEAR}{_REST}", r"=\3 \1 \2|\4"),
    (rf"^{_DAY}{_GAP}@(\d+){_GAP}{_YEAR}{_REST}", r"=\3 \2 \1|\4"),
    (rf"^(\d{{4}}){_GAP}@(\d+){_GAP}{_DAY}{_REST}", r"=\1 \2 \3|\4"),
    (rf"^ @(\d+){_GAP}(\d{{4}})$", r"=\2 \1 1|"),
]
_YEAR_IN_FULL = [
    (rf"^(\d{{4}}){_GAP}{_DAY}{_GAP}{_DAY}{_REST}", r"=\1 \2 \3|\4"),
    (r"^(\d{4})(\d\d)(\d\d)($|[T ].*)", r"=\1 \2 \3|\4"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)(\d{6})$", r"=\1 \2 \3|T\4"),
    (r"^(\d{4})-(\d\d)$", r"=\1 \2 1|"),
    (r"^(\d\d?:\d\d.*)", r"=1970 1 1|T\1"),
]
_BY_ORDER = {
    "day_first": [(f"^{_DAY}{_GAP}{_DAY}{_GAP}{_YEAR}{_REST}", r"=\3 \2 \1|\4")],
    "month_first": [(f"^{_DAY}{_GAP}{_DAY}{_GAP}{_YEAR}{_REST}", r"=\3 \1 \2|\4")],
    "year_first": [(rf"^(\d\d){_GAP}(\d\d){_GAP}(\d\d){_REST}", r"=\1 \2 \3|\4")],
    # With no order known, only what has one reading. Nobody writes the month first between dots.
    None: [
        (rf"^{_DAY}\.{_DAY}\.{_YEAR}{_REST}", r"=\3 \2 \1|\4"),
        (rf"^{_ABOVE_12}{_GAP}{_DAY}{_GAP}(\d{{4}}){_REST}", r"=\3 \2 \1|\4"),
        (f"^{_DAY}{_GAP}{_ABOVE_12}{_GAP}{_YEAR}{_REST}", r"=\3 \1 \2|\4"),
        # A day with a minus must equal its month.
        (f"^{_DAY}{_GAP}{_DAY}{_GAP}{_YEAR}{_REST}", r"=\3 \2 -\1|\4"),
    ],
}
_TIME = r"(\d\d?)(?::?(\d\d)(?::?(\d\d(?:\.\d+)?))?)? ?(?i:([ap])\.?m\.?)? ?(?:Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?"
_DATE = rf"=(-?\d+ \d+ -?\d+)\|(?:[,T ]+(?:at )?{_TIME})?"
_AS_NUMBERS = [(f"^{_DATE}$", r"\1 0\2 0\3 0\4 \50 \61 0\7 0\8"), ("(?i)a0", "1"), ("(?i)p0", "2"), (r"\+", "")]
_EXCELS_1970 = 25_569
_LAST_YEAR = 2068


class Parsed(NamedTuple):
    """What some texts were read as."""

    values: Any
    """Numbers or Unix seconds, with NaN for a text that stands for no value or that does not fit."""
    misfits: Any


def _tidied(ops: TextOps, texts: Any, spelling: Spelling) -> tuple[Any, Any]:
    """Returns the texts with plain spaces, and which of them stand for no value."""
    texts = ops.rewritten(texts, [TRIM, (f"{SPACE}+", " ")])
    return texts, ops.matches(texts, _NO_VALUE) | ops.is_in(texts, [*NA_WORDS, *spelling.missing])


def _numbers(ops: TextOps, texts: Any, decimal: str) -> Any:
    point, group = (r"\.", ",") if decimal == "point" else (",", ".")
    digits = rf"((\d+|[1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"
    fits = ops.matches(texts, rf"[-+]?(inf|([{_CURRENCY}] ?[-+]?)?{digits} ?[%{_CURRENCY}]?)")
    bare = ops.rewritten(texts, [(f"[{group}{_GAPS}{_CURRENCY}]", ""), (",", "."), ("%", "e-2"), ("^[+]", "")])
    return ops.numbers(ops.either(fits & ops.matches(bare, PLAIN_NUMBER), bare, "nan"))


def numbers_in(ops: TextOps, texts: Any, spelling: Spelling) -> Parsed:
    """Reads numbers with a decimal point or comma, separators of thousands, a currency sign or a percent sign."""
    texts, absent = _tidied(ops, texts, spelling)
    texts = ops.rewritten(texts, [*_NEGATIVE, *_NUMBER_WORDS])
    if spelling.decimal in ("point", "comma"):
        numbers = _numbers(ops, texts, spelling.decimal)
    else:
        point, comma = _numbers(ops, texts, "point"), _numbers(ops, texts, "comma")
        # Where nothing says otherwise, 1.234 is taken as programs write it.
        doubtful = (abs(point - comma) > 0) & ops.matches(texts, ".*" if spelling.decimal else ".*,.*")
        numbers = ops.where(doubtful, np.nan, ops.where(point == point, point, comma))
    return Parsed(ops.where(absent, np.nan, numbers), (numbers != numbers) & ~absent)


def days_to(year: Any, month: Any) -> Any:
    """Returns the days from 1970 to the first of a month. Years count from March, so that a leap day comes last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


def seconds_of_numbers(ops: TextOps, numbers: Any) -> Any:
    """Reads Unix times in any unit, and the five-digit days that Excel counts. Any other number becomes NaN."""
    seconds = numbers
    # Up to the year 5000, the size tells seconds from milliseconds and finer units.
    for _ in range(3):
        seconds = ops.where(abs(seconds) > 1e11, seconds / 1000, seconds)
    excels = ops.where((numbers >= 1e4) & (numbers < 1e5), (numbers - _EXCELS_1970) * DAY, np.nan)
    return ops.where((abs(numbers) >= 1e8) & (abs(numbers) < np.inf), seconds, excels)


def dates_in(ops: TextOps, texts: Any, spelling: Spelling) -> Parsed:
    """Reads dates, with or without a time and a zone, as Unix seconds. A time with no zone is in UTC."""
    texts, absent = _tidied(ops, texts, spelling)
    # A year of two digits becomes -100 to -199.
    rules = [*_WITH_NAMES, *_YEAR_IN_FULL, *_BY_ORDER[spelling.dates], (r"^=(\d\d) ", r"=-1\1 ")]
    marked = ops.rewritten(texts, rules)
    is_date = ops.matches(marked, _DATE) & ~ops.matches(texts, "=.*")
    listed = ops.rewritten(ops.either(is_date, marked, "=1970 1 1|"), _AS_NUMBERS)
    year, month, day, hour, minute, second, half, sign, hours, minutes = ops.fields(listed, 10)
    last_year = spelling.last_year or _LAST_YEAR
    year = ops.where(year < 0, last_year - (last_year + year) % 100, year)
    day = ops.where(day == -month, month, day)
    first = days_to(year, month)
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= days_to(year, month + 1))
    exists &= (hour < 24) & (minute < 60) & (second < 60) & ((half == 0) | (hour <= 12))
    hour = ops.where(half == 0, hour, hour % 12 + 12 * (half - 1))
    seconds = (first + day - 1) * DAY + (hour - sign * hours) * 3600 + (minute - sign * minutes) * 60 + second
    counted = ops.numbers(ops.either(~is_date & ops.matches(texts, r"-?\d{5,19}(\.\d*)?"), texts, "nan"))
    seconds = ops.where(is_date & exists, seconds, seconds_of_numbers(ops, counted))
    return Parsed(ops.where(absent, np.nan, seconds), (seconds != seconds) & ~absent)


def missing_numbers(spelling: Spelling) -> list[float]:
    """Returns the numbers, such as -999, that `data.csv.missing` lists."""
    found = []
    for text in spelling.missing:
        with suppress(ValueError):
            found.append(float(text))
    return found
