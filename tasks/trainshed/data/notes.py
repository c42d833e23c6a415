"""Carries what readers find doubtful from Spark's tasks to the prepared data's manifest."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

BLANK_IMAGES = "blank images"

log = logging.getLogger(__name__)


@dataclass
class Notes:
    warnings: dict[str, str] = field(default_factory=dict)
    """The first about each subject."""
    counts: Counter[str] = field(default_factory=Counter)


_NOTES: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def taking_notes() -> Iterator[Notes]:
    token = _NOTES.set(notes := Notes())
    try:
        yield notes
    finally:
        _NOTES.reset(token)


def warn(subject: str, message: str) -> None:
    if notes := _NOTES.get():
        notes.warnings.setdefault(subject, message)
    else:
        log.warning("%s", message)


def count(name: str, number: int) -> None:
    if notes := _NOTES.get():
        notes.counts[name] += number


def with_notes(function: Callable[[Any], Any], item: Any) -> tuple[Any, Notes]:
    """Runs in a task. `without_notes` takes its result on the driver."""
    with taking_notes() as notes:
        return function(item), notes


def without_notes(result: tuple[Any, Notes]) -> Any:
    value, notes = result
    for subject, message in notes.warnings.items():
        warn(subject, message)
    for name, number in notes.counts.items():
        count(name, number)
    return value
