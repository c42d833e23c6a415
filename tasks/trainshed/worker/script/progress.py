"""Tells a script that works from one that only goes on printing."""

from typing import NamedTuple

_BUSY = 0.05
"""The share of a core that counts as computing."""
STALLS_OF_PRINTING = 6


class Signs(NamedTuple):
    """What can be seen of a script from outside."""

    last_output: float
    new_lines: int
    """How many lines it has printed that differ from those just before them."""
    cpu_seconds: float
    files: object


class Progress:
    """A changed file is progress. So is output, for some time after the script last computed and said something new."""

    def __init__(self, stall_seconds: float, now: float, signs: Signs) -> None:
        self._stall, self._last, self._window, self._worked = stall_seconds, signs, (now, signs), now

    def is_made(self, now: float, signs: Signs) -> bool:
        last, self._last, (began, first) = self._last, signs, self._window
        if signs.files != last.files:
            self._worked = now
            return True
        if now - began >= self._stall:
            self._window = now, signs
            if signs.cpu_seconds - first.cpu_seconds >= _BUSY * (now - began) and signs.new_lines > first.new_lines:
                self._worked = now
        return signs.last_output != last.last_output and now - self._worked < STALLS_OF_PRINTING * self._stall
