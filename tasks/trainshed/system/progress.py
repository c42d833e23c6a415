"""The format of training's progress lines, which the command line draws as a bar on a terminal."""

import os
import re
from datetime import timedelta

BARS_VARIABLE = "TRAINSHED_PROGRESS_BARS"
BETWEEN_LINES = 30.0
"""The most seconds that a log goes without a progress line."""
BAR_ONLY = "now at "
"""Marks a line that only moves the bar, and that no log keeps."""
PROGRESS = re.compile(
    rf"(?:\[(?P<who>[^]]*)\] )?(?P<bar_only>{BAR_ONLY})?step (?P<step>\d+)/(?P<last>\d+): (?P<rest>.*)"
)


def wants_bars() -> bool:
    return os.environ.get(BARS_VARIABLE) == "1"


def progress_line(step: int, last: int, scores: str, rate: float | None, unit: str, seconds_left: float | None) -> str:
    pace = f", {rate:,.0f} {unit}/s" if rate else ""
    left = f", {timedelta(seconds=round(seconds_left))} left" if seconds_left else ""
    return f"step {step}/{last}: {scores}{pace}{left}"
