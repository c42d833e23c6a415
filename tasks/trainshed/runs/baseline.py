"""Decides whether a model is better than the trivial predictor."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean

from trainshed.config.metric_names import MODES
from trainshed.runs.scores import describe
from trainshed.runs.stage_results import EvaluateResult
from trainshed.runs.uncertainty import Replicates, is_clearly_better

ERROR_SUFFIX = ":standard_error"
"""Ends the name under which a baseline holds the standard error of one of its AUCs."""
_STANDARD_ERRORS = 2


def auc_standard_error(positives: Iterable[float], rows: float) -> float:
    """Returns the standard error of a random scorer's AUC (Mann-Whitney), given the rows of each class that it ranks.

    The mean of the classes' errors bounds the error of their mean AUC, however their scores are correlated.
    """
    errors = [math.sqrt((rows + 1) / (12 * count * (rows - count))) for count in positives if 0 < count < rows]
    return fmean(errors or [1.0])


def trivial_scores(baseline: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in baseline.items() if not name.endswith(ERROR_SUFFIX)}


def beats_baseline(baseline: Mapping[str, float], ours: Replicates, theirs: Replicates) -> bool:
    """Whether one of the model's scores is clearly better. `theirs` are the baseline's, on the same blocks."""
    names = [name for name in trivial_scores(baseline) if name in ours]

    def beats(name: str) -> bool:
        kind, constant = name.rpartition("/")[2], [baseline[name]] * len(ours[name])
        # Among a few rows of a rare class, a guess may well look steady.
        if kind == "auc" and (ours[name][0] or 0) < 0.5 + _STANDARD_ERRORS * baseline.get(name + ERROR_SUFFIX, 1.0):
            return False
        paired = theirs[name] if len(theirs.get(name, ())) == len(constant) else constant
        return is_clearly_better(MODES[kind], ours[name], paired, len(names))

    return any(map(beats, names))


def no_better_than(evaluated: EvaluateResult, scores: Mapping[str, float], split: str) -> str | None:
    """Says so if the model does not clearly beat the baseline on a split."""
    if evaluated.beats_baseline.get(split, True):
        return None
    trivial = trivial_scores(evaluated.baselines[split])
    return (
        f"On the {split} data the model ({describe({name: scores[name] for name in trivial})}) is no better than a "
        f"predictor that ignores its inputs ({describe(trivial)})."
    )
