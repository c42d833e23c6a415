"""Chooses each label's threshold or interval on the validation rows."""

import numpy as np

from trainshed.config.evaluate import Goal
from trainshed.config.recipe import Recipe
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.blocks import most_rows
from trainshed.data.loader.row_sample import sample_rows
from trainshed.data.scores import has_two_classes, positive_class
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import TrainshedError
from trainshed.runs.decisions import Decisions, Interval, Threshold
from trainshed.training.interfaces import Array
from trainshed.worker.analysis.sample_scorer import SampleScorer

_SUREST = 1e-7
_MOST_RANGES = 5
# Each end of an interval rests on at least this many errors beyond it, unless all rows together have fewer.
_ROWS_BEYOND = 10


def threshold_for(goal: Goal | str, is_positive: Array, probabilities: Array) -> float:
    """Returns the threshold with the best F1, the highest that reaches a recall, or the lowest for a precision."""
    values, places = np.unique(-probabilities, return_inverse=True)
    values, found = -values, np.cumsum(np.bincount(places, is_positive))
    flagged, wanted = np.cumsum(np.bincount(places)), is_positive.sum()
    again = "and run it again with the same id, which keeps the training"
    if not wanted:
        raise TrainshedError(f"evaluate.threshold: no validation row is positive. Give it as a number, {again}.")
    if not isinstance(goal, Goal):
        place = int(np.argmax(found / (flagged + wanted)))
    elif goal.recall:
        place = int(np.argmax(found / wanted >= goal.recall))
    elif len(reached := np.flatnonzero(found / flagged >= (goal.precision or 1))):
        # Rows beyond the last one that it finds would only add mistakes.
        place = int(reached[np.argmax(found[reached])])
    else:
        raise TrainshedError(
            f"evaluate.threshold: no threshold reaches a precision of {goal.precision:g} on the validation rows. "
            f"The best is {np.max(found / flagged):.3g}. Ask for less, {again}."
        )
    # Halfway to the next row, so that rounding in a served form tips none.
    return float(np.clip((values[place] + np.append(values, 0)[place + 1]) / 2, _SUREST, 1 - _SUREST))


def interval_for(coverage: float, truth: Array, predictions: Array) -> Interval:
    """Takes the quantiles of the errors, as split conformal prediction does, for a few ranges of the predictions."""
    tail = (1 - coverage) / 2
    count = int(np.clip(len(truth) * tail // _ROWS_BEYOND, 1, _MOST_RANGES))
    ranges = np.array_split(np.argsort(predictions, kind="stable"), count)
    centres = np.array([np.median(predictions[rows]) for rows in ranges], np.float32)
    if not (np.diff(centres) > 0).all():
        ranges, centres = [np.arange(len(truth))], centres[:1]
    ends = np.array([np.quantile((truth - predictions)[rows], [tail, 1 - tail], method="weibull") for rows in ranges])
    below, above = np.maximum(ends * [-1, 1], 0).T.tolist()
    return Interval(coverage=coverage, predictions=centres.tolist(), below=below, above=above)


def decisions_for(recipe: Recipe, prepared: Prepared, scorer: SampleScorer | None) -> Decisions:
    """Only a threshold that the recipe gives as a number needs no `scorer`."""
    asked, answers, decisions = recipe.evaluate, {}, dict[str, Threshold | Interval]()
    if asked.needs_validation and scorer:
        answers = scorer.answers(sample_rows(prepared, "validation", most_rows(prepared.schema)).columns)
    for label in prepared.schema.labels:
        if asked.threshold is not None and has_two_classes(label):
            positive, value = positive_class(recipe, prepared.manifest, label), asked.threshold
            if not isinstance(value, float):
                own = answers[label.name]
                value = threshold_for(value, own.truth == positive, own.of_class(positive))
            decisions[label.name] = Threshold(positive=positive, probability=value)
        if asked.interval and label_kind(label).is_number:
            decisions[label.name] = interval_for(asked.interval, *answers[label.name][:2])
    return decisions
