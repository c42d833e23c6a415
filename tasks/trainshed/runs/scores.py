"""Averages, compares and formats scores.

Workers report sums with a count, so that any split over workers gives the same means.
"""

import math
from collections.abc import Mapping, Sequence

from trainshed.config.metric_names import Mode
from trainshed.config.settings import suggestion
from trainshed.errors import InputError

COUNT = "samples"
_FORMATS = {"accuracy": ".2%", "perplexity": ".2f"}


def means_of(sums: Mapping[str, float], unit: str) -> dict[str, float]:
    """Divides sums by their sample count. A loss over `tokens` also gives a perplexity."""
    means = {name: total / sums[COUNT] for name, total in sums.items() if name != COUNT}
    if unit == "tokens":
        # Capped where exp would overflow, since JSON has no infinity.
        means["perplexity"] = math.exp(min(means.get("cross_entropy", means["loss"]), 700))
    return {COUNT: round(sums[COUNT]), **means}


def is_better(mode: Mode, score: float, other: float) -> bool:
    return score < other if mode == "min" else score > other


def score_of(scores: Mapping[str, float], metric: str, key: str) -> float:
    if metric not in scores:
        raise InputError(f"{key}: the run has no score '{metric}'. {suggestion(metric, scores.keys() - {COUNT})}")
    return scores[metric]


def is_percentage(name: str) -> bool:
    return _FORMATS.get(name.rpartition("/")[2], "").endswith("%")


def shown(name: str, value: float) -> str:
    usual = ".4f" if abs(value) < 1e4 else ".0f"
    return f"{value:{_FORMATS.get(name.rpartition('/')[2], usual) if abs(value) < 1e9 else '.3g'}}"


def headed_by(headline: str | None, scores: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda each: each[0] != headline))


def describe(means: Mapping[str, float], intervals: Mapping[str, Sequence[float]] = {}) -> str:
    ranges = {name: f" ({shown(name, low)} to {shown(name, high)})" for name, (low, high) in intervals.items()}
    return ", ".join(
        f"{name} {shown(name, value)}{ranges.get(name, '')}" for name, value in means.items() if name != COUNT
    )
