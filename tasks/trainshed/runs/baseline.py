"""Decides whether a model is better than the trivial predictor."""

import math
from collections.abc import Mapping

from trainshed.runs.scores import COUNT, describe

_STANDARD_ERRORS = 2
_LEAST_GAIN = 0.001


def _beats(name: str, score: float, trivial: float, samples: float) -> bool:
    kind = name.rpartition("/")[2]
    if kind not in ("accuracy", "auc"):
        return score < trivial * (1 - _LEAST_GAIN)
    # A model that guesses is above these half of the time.
    return score > trivial + _STANDARD_ERRORS * math.sqrt(trivial * (1 - trivial) / samples)


def no_better_than(baseline: Mapping[str, float], scores: Mapping[str, float], split: str) -> str | None:
    """Returns a sentence that says so, unless one of the scores is clearly better."""
    if any(_beats(name, scores[name], trivial, scores[COUNT]) for name, trivial in baseline.items()):
        return None
    return (
        f"On the {split} data the model ({describe({name: scores[name] for name in baseline})}) is no better than a "
        f"predictor that ignores its inputs ({describe(baseline)})."
    )
