"""The type in which `trainshed doctor` reports its checks."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    subject: str
    state: Literal["ok", "FAILED", "unknown"]
    text: str
    """For a failure, the cause and the remedy."""
