"""Gathers what a column's cells say about how its numbers or dates are spelt."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.parsing import SETTINGS, parsed
from trainshed.data.columns.spellings import PLAIN_NUMBER
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import as_texts
from trainshed.data.shards.schema import Spelling

CHOICES = {"numbers": ("point", "comma"), "dates": ("day_first", "month_first", "year_first")}
# The cells that the choices may read differently. Most files have none.
_VARIES = {"numbers": r"(?s).*[.,].*", "dates": r"(?s)\s*\d\d?[-/., ]+\d\d?[-/., ]+\d.*"}
_THOUSANDS = r"\D*[1-9]\d{0,2}[.,]\d{3}\D*"
_THREE_PAIRS = r"^\s*(?P<first>\d\d)(?P<gap>[-/.])\d\d[-/.](?P<last>\d\d)(?:$|\D)"
# Expiry dates lie ahead, and dates of birth far behind.
_MOST_YEARS_AHEAD = 15


def spelling_of(kind: str, choice: str | None, base: Spelling) -> Spelling:
    return base.model_copy(update={SETTINGS[kind]: choice})


@dataclass(frozen=True)
class Evidence:
    """What some cells show. That of different cells is added with `+`."""

    kind: str
    misfits: tuple[int, ...]
    """For each choice, how many different texts it cannot read."""
    doubtful: dict[tuple[str, str], str]
    """For two choices, a text that both can read, as different values."""
    marks: frozenset[tuple[str, int]]
    """What else was seen, such as `("fraction", 0)`, or `("day_first", 55)` for a year of two digits."""

    def __add__(self, other: "Evidence") -> "Evidence":
        misfits = tuple(map(sum, zip(self.misfits, other.misfits, strict=True)))
        return Evidence(self.kind, misfits, other.doubtful | self.doubtful, self.marks | other.marks)

    def seen(self, name: str) -> list[int]:
        return sorted(number for mark, number in self.marks if mark == name)

    def fits(self, choice: str) -> bool:
        """Whether no other choice reads more of the cells."""
        return self.misfits[CHOICES[self.kind].index(choice)] == min(self.misfits)

    @property
    def possible(self) -> list[str]:
        """The choices that read most cells."""
        best = list(filter(self.fits, CHOICES[self.kind]))
        # In 25-07-17 either end may be the year. It is the last one if that varies least, as in most tables.
        first, last = len(self.seen("first")), len(self.seen("last"))
        is_last = last < first or (last == first and not self.seen("dash"))
        return [each for each in best if each != "year_first"] if len(best) > 1 and first and is_last else best

    @property
    def shown(self) -> str | None:
        return self.possible[0] if len(self.possible) == 1 else None

    @property
    def in_doubt(self) -> str | None:
        """A text that the possible choices read differently."""
        return next((text for pair, text in self.doubtful.items() if set(pair) <= set(self.possible)), None)

    def last_year(self, choice: str | None) -> int | None:
        """Returns the end of the hundred years that lie around the column's years of two digits, if it has any."""
        if not (years := self.seen(choice or self.possible[0])):
            return None
        now, gaps = datetime.now(UTC).year, np.diff([*years, years[0] + 100])
        span = 100 - int(gaps.max())
        middle = years[(gaps.argmax() + 1) % len(years)] + span // 2
        latest = now + _MOST_YEARS_AHEAD
        return now if span > 90 else latest - (latest - middle) % 100 + 50


def evidence_of(values: pa.Array, kind: str, base: Spelling) -> Evidence:
    column, choices = as_texts(values), CHOICES[kind]
    texts = column.texts.filter(column.counts > 0)
    first = parsed(texts, kind, spelling_of(kind, choices[0], base))
    varies = ARROW.matches(texts, _VARIES[kind])
    some = texts.filter(varies)
    readings = {choices[0]: first.values[varies]}
    misfits = [int(first.misfits.sum())]
    # One number such as 0.5 rules out a decimal comma, and there may be millions.
    has_point = kind == "numbers" and not misfits[0] and ARROW.matches(some[:99], r"-?\d*\.(\d\d?|\d{4,})").any()
    tried = np.flatnonzero(ARROW.matches(some, _THOUSANDS))[:1] if has_point else np.arange(len(some))
    for choice in choices[1:]:
        other = parsed(some.take(tried), kind, spelling_of(kind, choice, base))
        readings[choice] = np.full(len(some), np.nan)
        readings[choice][tried] = other.values
        misfits.append(int(first.misfits[~varies].sum() + other.misfits.sum()) + len(some) - len(tried))
    differ = {pair: np.abs(readings[pair[0]] - readings[pair[1]]) > 0 for pair in combinations(choices, 2)}
    doubtful = {pair: some[found.argmax()].as_py().strip() for pair, found in differ.items() if found.any()}
    if kind == "numbers":
        return Evidence(kind, tuple(misfits), doubtful, _number_marks(texts, first.values, first.misfits, varies))
    marks, is_short = _pair_marks(some), ~ARROW.matches(texts, r"(?s).*\d{4}.*|\s*\d\d?:.*")
    for choice, reading in readings.items():
        seconds = first.values.copy()
        seconds[varies] = reading
        days = seconds[is_short & ~np.isnan(seconds)].astype("datetime64[s]")
        marks |= {(choice, year) for year in np.unique((days.astype("datetime64[Y]").astype(int) + 70) % 100).tolist()}
    return Evidence(kind, tuple(misfits), doubtful, frozenset(marks))


def _number_marks(texts: pa.Array, numbers: Array, misfits: Array, varies: Array) -> frozenset[tuple[str, int]]:
    read, is_plain = ~np.isnan(numbers), ARROW.matches(texts, rf"\s*({PLAIN_NUMBER})\s*")
    found = {
        "not plain": (misfits | read) & ~is_plain,
        "fraction": (varies & ~ARROW.matches(texts, r"\s*-?\d+\.0\s*"))
        | np.isinf(numbers)
        | (read & (np.floor(numbers) != numbers)),
        "bare": read & ~varies,
        "ends in zero": varies & ARROW.matches(texts, r".*0\s*"),
    }
    return frozenset((name, 0) for name, rows in found.items() if rows.any())


def _pair_marks(texts: pa.Array) -> set[tuple[str, int]]:
    found = pc.extract_regex(texts, _THREE_PAIRS).drop_null()
    marks = {(end, int(digits)) for end in ("first", "last") for digits in found.field(end).unique().to_pylist()}
    return marks | ({("dash", 0)} if "-" in found.field("gap").unique().to_pylist() else set())
