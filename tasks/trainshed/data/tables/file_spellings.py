"""Settles how a table spells its numbers and dates: for each file from all its rows, and from those for the model."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import add

from trainshed.data.columns.parsing import SETTINGS
from trainshed.data.shards.schema import Spelling
from trainshed.data.tables.evidence import CHOICES, Evidence, evidence_of, spelling_of
from trainshed.data.tables.parts import Origin, PartsBySplit, TablePart
from trainshed.data.tables.workspace import Undecided, Workspace
from trainshed.errors import InputError

log = logging.getLogger(__name__)

Kinds = Mapping[str, str]
"""Whether each column should hold `numbers` or `dates`."""


def _agreed(shown: Iterable[str | None]) -> str | None:
    told = set(shown) - {None}
    return told.pop() if len(told) == 1 else None


class FileSpellings:
    """The evidence in each file of a table."""

    def __init__(self, work: Workspace, parts: PartsBySplit, kinds: Kinds) -> None:
        base = self._base = Spelling(missing=work.plan.csv.missing)
        self._parts, self._kinds, self._csv = parts, kinds, work.plan.csv

        def inspect(part: TablePart) -> dict[str, Evidence]:
            table = part.table()
            return {
                name: evidence_of(part.column(table, name), kinds[name], base)
                for name in kinds
                if part.holds_text(name)
            }

        with_text = [part for split in parts.values() for part in split if any(map(part.holds_text, kinds))]
        self._evidence: dict[str, dict[str, Evidence]] = {}
        for part, found in zip(with_text, work.map(inspect, with_text), strict=True):
            known = self._evidence.setdefault(part.origin.name, {})
            known |= {name: known[name] + each if name in known else each for name, each in found.items()}
        self._origins = {part.origin.name: part.origin for part in with_text}
        self._in_file = {
            (origin, kind): _agreed(each.shown for each in columns.values() if each.kind == kind)
            for origin, columns in self._evidence.items()
            for kind in CHOICES
        }

    def _settled(self, origin: Origin, name: str, fallback: str | None = None) -> str | None:
        """Returns how one file spells a column, or None if nothing shows it and no cell depends on it.

        A column that leaves it open follows the recipe, then its file's other columns, then the other files.
        """
        own, key = self._evidence[origin.name][name], SETTINGS[self._kinds[name]]
        if (stated := getattr(self._csv, key)) and own.fits(stated):
            return str(stated)
        elsewhere = _agreed(columns[name].shown for columns in self._evidence.values() if name in columns)
        for hint in (own.shown, self._in_file[origin.name, own.kind], elsewhere, fallback):
            if hint in own.possible:
                return hint
        if own.in_doubt is None:
            return None
        if own.kind == "dates" and "year_first" not in own.possible and "." in own.in_doubt[:5]:
            # Nobody writes the month first between dots.
            return "day_first"
        # A program that writes 12.500 for twelve and a half does not write 950 beside it.
        are_thousands = origin.has_semicolons or (own.seen("bare") and own.seen("ends in zero"))
        if own.kind == "numbers" and "," not in own.in_doubt and not are_thousands:
            return "point"
        raise Undecided(
            f"{origin.name}: the column '{name}' holds {own.in_doubt!r}, which can be read in two ways, and no other "
            f"cell tells which. Set data.csv.{key} to {' or '.join(own.possible)}."
        )

    def _with_choices(self, chosen: Mapping[str, Mapping[str, str | None]]) -> PartsBySplit:
        told = {origin: {name: each for name, each in some.items() if each} for origin, some in chosen.items()}
        return {
            split: [replace(part, spellings=told.get(part.origin.name, {})) for part in some]
            for split, some in self._parts.items()
        }

    def for_training(self, fallbacks: Mapping[str, Spelling] = {}) -> tuple[PartsBySplit, dict[str, Spelling]]:
        """Returns the parts with their files' spellings, and each column's spelling in the first split."""
        before = {name: getattr(fallbacks.get(name), SETTINGS[kind], None) for name, kind in self._kinds.items()}
        chosen = {
            origin: {name: self._settled(self._origins[origin], name, before[name]) for name in columns}
            for origin, columns in self._evidence.items()
        }
        first = {part.origin.name for part in next(iter(self._parts.values()))} & chosen.keys()
        spellings = {}
        for name, kind in self._kinds.items():
            told = {chosen[origin].get(name) for origin in first} - {None}
            choice = _agreed(told) or ("mixed" if told and kind == "numbers" else None)
            spellings[name] = spelling_of(kind, choice if told else getattr(self._csv, SETTINGS[kind]), self._base)
            if found := [self._evidence[origin][name] for origin in first if name in chosen[origin]]:
                total = reduce(add, found)
                last_year = total.last_year(choice) if kind == "dates" else None
                learnt = {
                    "is_plain": not total.seen("not plain") and not (choice == "comma" and total.seen("fraction"))
                }
                spellings[name] = spellings[name].model_copy(update=learnt | {"last_year": last_year})
        return self._with_choices(chosen), spellings

    def are_whole(self, name: str) -> bool:
        return not any(columns[name].seen("fraction") for columns in self._evidence.values() if name in columns)

    def for_a_model(self, trained: Mapping[str, Spelling]) -> PartsBySplit:
        """Returns the parts, to be read as the model's training files were.

        A file that proves another spelling is read by that, unless a cell would then mean something else than alone.
        """
        known = {name: getattr(trained[name], SETTINGS[kind]) for name, kind in self._kinds.items()}
        chosen: dict[str, dict[str, str | None]] = {}
        for origin, columns in self._evidence.items():
            fixed = {name: each for name, each in columns.items() if known[name] in CHOICES[each.kind]}
            chosen[origin] = {name: self._settled(self._origins[origin], name) for name in columns.keys() - fixed}
            others = {name: each.possible[0] for name, each in fixed.items() if not each.fits(known[name])}
            by_kind = {fixed[name].kind: other for name, other in others.items()}
            for name, own in fixed.items():
                if (other := others.get(name) or by_kind.get(own.kind, "")) not in own.possible or other == known[name]:
                    continue
                if text := own.doubtful.get((other, known[name])) or own.doubtful.get((known[name], other)):
                    raise InputError(
                        f"{origin}: the column '{name}' holds {text!r}, which is read as {known[name]} since training "
                        f"wrote it so, but other cells of this file are {other}. Spell them all as in training, or "
                        f"give predict --set data.csv.{SETTINGS[own.kind]}={other}."
                    )
                chosen[origin][name] = other
        return self._with_choices(chosen)
