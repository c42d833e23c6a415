"""Intervals of scores, and paired tests between two models, by the delete-a-group jackknife.

Any score that can be computed from sums has one, the user's own too. Related rows share a block, so repeats and
groups widen an interval as they should.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trainshed.config.metric_names import OF_ONE_KIND, Mode
from trainshed.runs.scores import COUNT

Replicates = dict[str, list[float | None]]
"""By score, its value over all blocks and then without each of them. None where it then has no value."""

LEVEL = 0.95
_SHARES = {"accuracy": 1, "auc": 1, "pr_auc": 1, "recall": 1, "f1": 0.5, "precision": 0.25} | dict.fromkeys(
    OF_ONE_KIND, 1
)
"""Scores from 0 to 1. With no spread to go by, each is taken to rest on so much of the rarest class's rows."""
_POSITIVE = ("loss", "cross_entropy", "perplexity", "mae", "mse", "rmse")
_ROUNDING = 1e-6


def margin(replicates: Sequence[float | None], tail: float) -> tuple[float, float]:
    """Returns a standard error, and the multiple of it that chance exceeds with the probability `tail`."""
    # Imported late, since parsing a DAG must stay quick.
    from scipy.special import stdtrit

    values = np.array(replicates[1:], float)
    if len(values) < 2 or not np.isfinite(values).all():
        return math.inf, 1.0
    squares = np.square(values - values.mean())
    # With a rare class a few blocks hold all the spread, and then it is as if there were no others.
    freedom = 3 * squares.sum() ** 2 / np.square(squares).sum() - 2 if squares.any() else math.inf
    error = math.sqrt(squares.sum() * (len(values) - 1) / len(values))
    return error, float(stdtrit(min(freedom, len(values) - 1), 1 - tail))


def _wilson(share: float, rows: float, multiple: float) -> tuple[float, float]:
    weight = multiple**2 / rows
    centre, half = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(0.0, min(share, (centre - half) / (1 + weight))), min(1.0, max(share, (centre + half) / (1 + weight)))


def intervals_of(
    scores: Mapping[str, float], replicates: Replicates, are_related: bool = False, rarest: float | None = None
) -> dict[str, tuple[float, float]]:
    """Returns each score's 95% interval. One that the rows are too few for is left out.

    The replicates may come from a sample of the rows. If those `are_related`, more of them are not taken to tell more.
    `rarest` is the number of rows of the rarest class.
    """
    intervals, sampled = {}, replicates.get(COUNT, [None])[0]
    for name in (name for name in scores if name != COUNT and name in replicates and sampled):
        score, kind, (error, multiple) = (
            scores[name],
            name.rpartition("/")[2],
            margin(replicates[name], (1 - LEVEL) / 2),
        )
        error *= math.sqrt(max(float(are_related), (sampled or 0) / scores[COUNT]))
        if kind in _SHARES and 0 <= score <= 1:
            most = scores[COUNT] if kind == "accuracy" or rarest is None else rarest * _SHARES[kind]
            # A perfect score has no spread, which does not make it certain.
            rows = score * (1 - score) / error**2 if error > _ROUNDING and 0 < score < 1 else most
            intervals[name] = _wilson(score, rows, multiple) if rows else (0.0, 1.0)
        elif math.isfinite(error):
            half = multiple * error
            is_skewed = kind in _POSITIVE and score > half / 10
            factor = math.exp(half / score) if is_skewed else 0
            intervals[name] = (score / factor, score * factor) if is_skewed else (score - half, score + half)
    return intervals


def is_clearly_better(mode: Mode, ours: Sequence[float | None], theirs: Sequence[float | None], tests: int = 1) -> bool:
    """Whether one score beats another on the same blocks. Of equal models, 1 in 40 passes any of so many `tests`."""
    gains = (np.array(ours, float) - np.array(theirs, float)) * (1 if mode == "max" else -1)
    error, multiple = margin(gains.tolist(), (1 - LEVEL) / 2 / tests)
    return bool(gains[0] > multiple * error + _ROUNDING * abs(ours[0] or 0))


def differences(ours: Replicates, theirs: Replicates, modes: Mapping[str, Mode]) -> tuple[list[str], list[str]]:
    """Returns the scores in which our model is clearly better, and those in which it is clearly worse."""
    names = [name for name in modes if name in ours and name in theirs]
    return (
        [name for name in names if is_clearly_better(modes[name], ours[name], theirs[name], len(names))],
        [name for name in names if is_clearly_better(modes[name], theirs[name], ours[name], len(names))],
    )
