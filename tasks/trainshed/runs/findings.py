"""The type in which `trainshed doctor` and `trainshed selftest` report their checks."""

from dataclasses import dataclass
from typing import Literal

from trainshed.store import Location
from trainshed.store.records import Versioned

SELFTEST_SCRIPT = "trainshed_selftest.py"


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    subject: str
    state: Literal["ok", "FAILED", "unknown", "skipped"]
    text: str
    """For a failure, the cause and the remedy."""


class RankFindings(Versioned):
    """What one worker of a self-test has found so far."""

    format: int = 1
    findings: list[Finding]
    running: str | None
    """The check under way, which is to blame if the worker gets no further."""
    gpu: str | None


def findings_file(attempt_folder: Location, rank: int) -> Location:
    return attempt_folder / "selftest" / f"{rank}.json"
