"""Settles how each file spells its numbers and dates, from all its rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trainshed.data.columns.values import is_text, value_type
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.spellings import SPELLINGS, Evidence, evidence_of
from trainshed.data.tables.workspace import Undecided, Workspace

_KEYS = {"numbers": "decimal", "dates": "dates"}

log = logging.getLogger(__name__)

ByColumn = dict[str, Evidence]


def _holds_text(part: TablePart, name: str) -> bool:
    found = part.find(name)
    return is_text(value_type(part.schema.field(found))) if found else part.has(name)


def gather_evidence(work: Workspace, parts: PartsBySplit, kinds: Mapping[str, str]) -> dict[str, ByColumn]:
    """`kinds` says whether a column should hold `numbers` or `dates`. Returns the evidence of each origin."""

    def inspect(part: TablePart) -> ByColumn:
        table, found = part.table(), {}
        for name in (name for name in kinds if _holds_text(part, name)):
            found[name] = evidence_of(part.column(table, name), kinds[name])
        return found

    with_text = [part for split in parts.values() for part in split if any(_holds_text(part, name) for name in kinds)]
    by_origin: dict[str, ByColumn] = {}
    for part, found in zip(with_text, work.map(inspect, with_text), strict=True):
        known = by_origin.setdefault(part.origin.name, {})
        known |= {name: known[name] + each if name in known else each for name, each in found.items()}
    return by_origin


def _shown_by(evidence: Sequence[Evidence], kind: str) -> str | None:
    """Returns the spelling that reads more of the cells, if all that tell agree."""
    shown = {SPELLINGS[kind][each.misfits[1] < each.misfits[0]] for each in evidence if len(set(each.misfits)) > 1}
    return shown.pop() if len(shown) == 1 else None


def with_spellings(
    work: Workspace,
    parts: PartsBySplit,
    kinds: Mapping[str, str],
    evidence: dict[str, ByColumn],
    trained: Mapping[str, str],
) -> PartsBySplit:
    """A column that leaves it open follows its file's other columns, then other files, then the training files."""

    def spelling(origin: str, name: str) -> str:
        kind, own = kinds[name], evidence[origin][name]
        neighbours = [each for other, each in evidence[origin].items() if kinds[other] == kind]
        elsewhere = [columns[name] for columns in evidence.values() if name in columns]
        stated = getattr(work.recipe.data.csv, _KEYS[kind])
        if found := _shown_by([own], kind) or stated or _shown_by(neighbours, kind):
            return found
        # Nobody writes the month first between dots, and 1.234 alone is taken as programs write it.
        if own.doubtful is None or "." in own.doubtful[:5]:
            return _shown_by(elsewhere, kind) or SPELLINGS[kind][0]
        if found := _shown_by(elsewhere, kind) or trained.get(name):
            log.info("%s: '%s' is read as in the other files, %s.", origin, name, found.replace("_", " "))
            return found
        raise Undecided(
            f"{origin}: the column '{name}' holds {own.doubtful!r}, which can be read in two ways, and no other cell "
            f"tells which. Set data.csv.{_KEYS[kind]} to {' or '.join(SPELLINGS[kind])}."
        )

    chosen = {origin: {name: spelling(origin, name) for name in columns} for origin, columns in evidence.items()}

    def spelt(part: TablePart) -> TablePart:
        own = chosen.get(part.origin.name, {})
        return replace(part, spellings={name: each for name, each in own.items() if _holds_text(part, name)})

    return {split: list(map(spelt, some)) for split, some in parts.items()}


def shown_spellings(evidence: dict[str, ByColumn], kinds: Mapping[str, str]) -> dict[str, str]:
    shown = {name: _shown_by([each[name] for each in evidence.values() if name in each], kinds[name]) for name in kinds}
    return {name: spelling for name, spelling in shown.items() if spelling}
