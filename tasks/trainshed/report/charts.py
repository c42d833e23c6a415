"""The geometry of the report's charts. The template draws them as SVG, so the page needs no script."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from trainshed.runs.analysis import CalibrationBin
from trainshed.runs.metrics_log import scores_in
from trainshed.runs.scores import is_percentage
from trainshed.runs.stage_results import Charts
from trainshed.runs.timing import ACTIVITIES, LaunchTime

WIDTH, HEIGHT, PLOT_HEIGHT = 400.0, 160.0, 280.0
_MOST_POINTS = 400


@dataclass(frozen=True)
class Curve:
    """A line chart of one metric over the steps, in SVG coordinates."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    """Points by split."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 5
    step = min(s for n in (1, 2, 5, 10) if (s := n * 10 ** math.floor(math.log10(rough))) >= rough)
    return [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    size = math.ceil(len(points) / _MOST_POINTS)
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]


def _short(value: float) -> str:
    """Spells a number in the few characters that an axis has room for."""
    unit, letter = next(((u, s) for u, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= 10 * u), (1, ""))
    return f"{value / unit:.4g}{letter}"


def _label(score: str, value: float) -> str:
    return f"{100 * value:.4g}%" if is_percentage(score) else _short(value)


def _curve(title: str, series: Mapping[str, list[tuple[float, float]]]) -> Curve:
    values = [value for points in series.values() for _, value in points]
    last_step = max(step for points in series.values() for step, _ in points)
    logarithmic = min(values) > 0 and max(values) > 100 * min(values)

    def scaled(value: float) -> float:
        return math.log10(value) if logarithmic else value

    low, high = scaled(min(values)), scaled(max(values))
    margin = (high - low) * 0.05 or abs(high) * 0.1 or 1.0
    low, high = low - margin, high + margin

    def y(value: float) -> float:
        return round(HEIGHT * (high - value) / (high - low), 1)

    marks = [mark for mark in _ticks(low, high) if not logarithmic or abs(mark - round(mark)) < 1e-6]
    marks = [mark for mark in marks if logarithmic or not is_percentage(title) or 0 <= round(mark, 9) <= 1]
    return Curve(
        title,
        {
            split: [(round(WIDTH * step / last_step, 1), y(scaled(value))) for step, value in _thinned(points)]
            for split, points in series.items()
        },
        [(WIDTH * step / last_step, f"{step:,.0f}") for step in _ticks(0, max(last_step, 5)) if step <= last_step],
        [(y(mark), _label(title, 10**mark if logarithmic else mark)) for mark in marks],
    )


def curves(lines: Sequence[dict[str, Any]]) -> list[Curve]:
    series: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for line in (each | {"split": whole["split"]} for whole in lines for each in whole.get("within", [whole])):
        for name, value in (scores_in(line) | {"learning rate": line.get("learning_rate")}).items():
            if value is not None and math.isfinite(value):
                series.setdefault(name, {}).setdefault(line["split"], []).append((line["step"], value))
    return [_curve(name, by_split) for name, by_split in series.items()]


@dataclass(frozen=True)
class Plot:
    """A chart of the scored data with the same range on both axes, in SVG coordinates."""

    title: str
    points: list[tuple[float, float]]
    joined: bool
    diagonal: bool
    ticks: list[tuple[float, float, str]]
    """A value's place on each axis, and its label."""


def _plot(title: str, points: Sequence[tuple[float, float]], joined: bool, diagonal: bool, top: float = 1.0) -> Plot:
    values = [0.0, top] if joined else [value for point in points for value in point]
    low, span = min(values), max(values) - min(values) or max(abs(values[0]), 1.0)

    def place(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * (x - low) / span, 1), round(PLOT_HEIGHT * (1 - (y - low) / span), 1)

    ticks = [(*place(mark, mark), _short(mark)) for mark in _ticks(low, low + span)]
    return Plot(title, [place(*point) for point in points], joined, diagonal, ticks)


def plots(charts: Charts) -> list[Plot]:
    kinds = [
        ("ROC: true positive rate by false positive rate", charts.roc, True, True),
        ("Precision by recall", charts.precision_recall, True, False),
        ("Predicted by true value", charts.true_and_predicted, False, True),
    ]
    return [_plot(title, points, joined, diagonal) for title, points, joined, diagonal in kinds if points]


def calibration(bins: Mapping[str, Sequence[CalibrationBin]]) -> list[Plot]:
    found = {name: [(each.predicted, each.observed) for each in some] for name, some in bins.items()}
    tops = {name: min(1, 1.1 * max(map(max, points))) or 1 for name, points in found.items()}
    return [
        _plot(f"{name}: share that came true, by probability", found[name], True, True, tops[name]) for name in found
    ]


@dataclass(frozen=True)
class Lanes:
    """A timeline chart with one lane of activities for each worker."""

    seconds: float
    blocks: dict[int, list[tuple[str, float, float, float, float]]]
    """By rank: an activity, its left edge and width as shares of the time, and its top and height within the lane."""


def lanes(launches: Sequence[LaunchTime]) -> Lanes | None:
    intervals = [
        (timeline.rank, interval)
        for launch in launches
        for timeline in launch.workers
        for interval in timeline.intervals
    ]
    if not intervals:
        return None
    origin = min(interval.start for _, interval in intervals)
    seconds = max(interval.start + sum(interval.seconds) for _, interval in intervals) - origin
    columns = max(20, 1000 // len({rank for rank, _ in intervals}))
    sums: dict[tuple[int, int], Counter[str]] = {}
    for rank, interval in intervals:
        first = (interval.start - origin) / seconds * columns
        last = first + sum(interval.seconds) / seconds * columns
        for column in range(int(first), min(math.ceil(last), columns)):
            overlap = (min(last, column + 1) - max(first, column)) / (last - first)
            parts = {activity: overlap * part for activity, part in zip(ACTIVITIES, interval.seconds, strict=True)}
            sums.setdefault((rank, column), Counter()).update(parts)
    blocks: dict[int, list[tuple[str, float, float, float, float]]] = {}
    for (rank, column), totals in sorted(sums.items()):
        top = 0.0
        for activity in reversed(ACTIVITIES):
            height = totals[activity] / (sum(totals.values()) or 1)
            if height > 0.01:
                blocks.setdefault(rank, []).append((activity, column / columns, 1 / columns, top, height))
            top += height
    return Lanes(seconds, blocks)
