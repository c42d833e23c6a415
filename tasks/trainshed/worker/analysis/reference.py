"""Scores scikit-learn's gradient boosting beside the run's model, trained on a sample of the same training rows."""

from collections.abc import Callable, Collection
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from trainshed.config.metric_names import MODES
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.row_sample import RowSample, sample_rows, values_of_a_row
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import LABEL, ROW_WEIGHT, Schema
from trainshed.runs.analysis import Reference
from trainshed.runs.scores import COUNT, is_better
from trainshed.runs.uncertainty import is_clearly_better
from trainshed.training.interfaces import Array
from trainshed.worker.analysis.sample_scorer import Answers

_TYPES = ("number", "category", "id", "datetime", "vector")
_MOST_ROWS, _FEWEST_ROWS = 50_000, 50
_WIDEST_ROW, _MOST_CLASSES = 2000, 30
# The rows times their values, and the trees of a round.
_MOST_WORK = 5_000_000
_MOST_CATEGORIES = 250
_FEWEST_TO_STOP_EARLY = 1000


def _features(schema: Schema, sample: RowSample) -> tuple[Array, list[bool]]:
    """Returns the rows as one matrix, and which of its columns are categories. Of those, the commonest stay apart."""
    blocks, are_categories = [], []
    for field in schema.inputs:
        values = sample.columns[field.key].reshape(len(sample), -1).astype(np.float32)
        if field.column.size:
            values = np.minimum(values, _MOST_CATEGORIES)
        elif marker := next((extra for extra in ("bin", "month") if extra in field.extras), None):
            values[sample.columns[field.key_of(marker)] == 0] = np.nan
        blocks.append(values)
        are_categories += [bool(field.column.size)] * values.shape[1]
    return np.hstack(blocks), are_categories


def _boosted(prepared: Prepared, train: RowSample, scored: RowSample) -> Answers:
    # Imported late, since it takes a second.
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    label, (rows, are_categories) = prepared.schema.label, _features(prepared.schema, train)
    # It cannot bin a column that has no value.
    used = ~np.isnan(rows).all(axis=0)
    given, labels, truth = _features(prepared.schema, scored)[0][:, used], train.columns[LABEL], scored.columns[LABEL]
    is_number = label_kind(label).is_number
    stops = len(train) >= _FEWEST_TO_STOP_EARLY and (is_number or np.unique(labels, return_counts=True)[1].min() > 1)
    model = (HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier)(
        categorical_features=np.array(are_categories)[used],
        early_stopping=bool(stops),
        max_iter=300 if stops else 100,
        random_state=0,
    )
    # Its threads spin while they wait, which makes it many times slower beside any other work.
    with threadpool_limits(1, "openmp"):
        model.fit(rows[:, used], labels, sample_weight=train.columns.get(ROW_WEIGHT))
        found = model.predict(given) if is_number else model.predict_proba(given)
    if is_number:
        mean, std = label.scaling
        return Answers(truth * std + mean, found * std + mean)
    shares = np.zeros((len(given), label.column.size or 0))
    shares[:, model.classes_] = found
    second = shares[:, 1] if label.column.size == 2 else None
    return Answers(truth, shares.argmax(axis=1), shares.max(axis=1), shares[np.arange(len(truth)), truth], second)


def _measures(answers: Answers, positive: int) -> dict[str, Callable[[Any], float]]:
    """Returns the scores as functions of some of the rows. The first is the one that decides."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    truth, chosen, of_truth = answers.truth, answers.prediction, answers.of_truth
    if of_truth is None:
        errors = np.abs(truth - chosen)
        return {"rmse": lambda rows: np.mean(errors[rows] ** 2) ** 0.5, "mae": lambda rows: np.mean(errors[rows])}
    measures: dict[str, Callable[[Any], float]] = {}
    if answers.of_second is not None and 0 < np.sum(is_positive := truth == positive) < len(truth):
        shares = answers.of_class(positive)
        measures["auc"] = lambda rows: roc_auc_score(is_positive[rows], shares[rows]) if np.ptp(truth[rows]) else np.nan
        measures["pr_auc"] = lambda rows: average_precision_score(is_positive[rows], shares[rows])
    measures["accuracy"] = lambda rows: np.mean(truth[rows] == chosen[rows])
    return measures | {"loss": lambda rows: -np.mean(np.log(np.maximum(of_truth[rows], 1e-7)))}


def reference_for(
    prepared: Prepared, sample: RowSample, ours: Answers, positive: int, names: Collection[str]
) -> Reference | None:
    """Returns None unless trees can take all the columns. It gives the score that decides, and those in `names`."""
    schema, width, classes = prepared.schema, values_of_a_row(prepared), prepared.schema.label.column.size or 1
    is_suited = len(schema.labels) == 1 and all(each.type in _TYPES for each in schema.inputs)
    if not is_suited or width > _WIDEST_ROW or classes > _MOST_CLASSES:
        return None
    train = sample_rows(prepared, "train", min(_MOST_ROWS, _MOST_WORK // (width * (classes if classes > 2 else 1))))
    if len(train) < _FEWEST_ROWS or not np.ptp(train.columns[LABEL]):
        return None
    both = [_measures(each, positive) for each in (_boosted(prepared, train, sample), ours)]
    judged_by = next(iter(both[0]))
    theirs, own = (
        {COUNT: len(sample)} | {n: float(of(slice(None))) for n, of in each.items() if n in (judged_by, *names)}
        for each in both
    )
    standing: Literal["clearly better", "better", "no better"] = "no better"
    if is_better(mode := MODES[judged_by], theirs[judged_by], own[judged_by]):
        others = [sample.blocks != block for block in np.unique(sample.blocks)]
        replicates = [[each[judged_by](rows) for rows in (slice(None), *filter(np.any, others))] for each in both]
        standing = "clearly better" if is_clearly_better(mode, replicates[0], replicates[1]) else "better"
    return Reference(scores=theirs, ours=own, trained_on=len(train), judged_by=judged_by, standing=standing)
