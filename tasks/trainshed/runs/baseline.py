"""Decides whether a model is better than the trivial predictor."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean

from trainshed.runs.scores import COUNT, describe

ERROR_SUFFIX = ":standard_error"
"""Ends the name under which a baseline holds the standard error of one of its AUCs."""
_STANDARD_ERRORS = 2
_LEAST_GAIN = 0.001


def auc_standard_error(positives: Iterable[float], rows: float) -> float:
    """Returns the standard error of a random scorer's AUC (Mann-Whitney), given the rows of each class that it ranks.

    The mean of the classes' errors bounds the error of their mean AUC, however their scores are correlated.
    """
    errors = [math.sqrt((rows + 1) / (12 * count * (rows - count))) for count in positives if 0 < count < rows]
    return fmean(errors or [1.0])


def trivial_scores(baseline: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in baseline.items() if not name.endswith(ERROR_SUFFIX)}


def _beats(name: str, score: float, baseline: Mapping[str, float], samples: float) -> bool:
    kind, trivial = name.rpartition("/")[2], baseline[name]
    if kind not in ("accuracy", "auc"):
        return score < trivial * (1 - _LEAST_GAIN)
    error = baseline.get(name + ERROR_SUFFIX, 1.0) if kind == "auc" else math.sqrt(trivial * (1 - trivial) / samples)
    # A model that guesses is above these half of the time.
    return score > trivial + _STANDARD_ERRORS * error


def no_better_than(baseline: Mapping[str, float], scores: Mapping[str, float], split: str) -> str | None:
    """Returns a warning that the model does not beat the baseline, or None if one of its scores clearly does."""
    trivial = trivial_scores(baseline)
    if any(_beats(name, scores[name], baseline, scores[COUNT]) for name in trivial):
        return None
    return (
        f"On the {split} data the model ({describe({name: scores[name] for name in trivial})}) is no better than a "
        f"predictor that ignores its inputs ({describe(trivial)})."
    )
