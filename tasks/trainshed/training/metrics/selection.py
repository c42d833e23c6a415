"""Picks the accumulators that compute a recipe's `train.metrics`."""

from collections.abc import Sequence
from typing import Any

import keras

from trainshed.config.metric_names import BY_CLASS, RANKING
from trainshed.config.metrics import Metric
from trainshed.config.user_code import find_function
from trainshed.data.labels.registry import label_kind
from trainshed.data.scores import class_index, has_two_classes
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.training.interfaces import Accumulator
from trainshed.training.metrics.classification import MOST_RANKED_CLASSES, ClassCounts, Ranking
from trainshed.training.metrics.keras_metric import KerasMetric


def _keras_class(metric: Metric) -> Any:
    name = "RootMeanSquaredError" if metric.name == "rmse" else metric.name
    found = find_function("train.metrics", name) if metric.is_own else getattr(keras.metrics, name, None)
    return found if isinstance(found, type) and issubclass(found, keras.metrics.Metric) else None


def is_accumulated(metric: Metric) -> bool:
    """Returns whether an accumulator computes the metric. Any other is a mean that the objective computes."""
    return metric.name in (*RANKING, *BY_CLASS) or _keras_class(metric) is not None


def accumulators_for(metrics: Sequence[Metric], label: Column) -> list[Accumulator]:
    accumulators: list[Accumulator] = []
    for metric in filter(is_accumulated, metrics):
        _check_label(metric, label)
        if kind := _keras_class(metric):
            accumulators.append(KerasMetric(metric, kind))
    for group, make in ((RANKING, Ranking), (BY_CLASS, ClassCounts)):
        names_by_classes: dict[Sequence[int], list[str]] = {}
        for metric in (metric for metric in metrics if metric.name in group):
            names_by_classes.setdefault(_scored_classes(metric, label), []).append(metric.result_name)
        accumulators += [make(names, classes) for classes, names in names_by_classes.items()]
    if has_two_classes(label) and not any(metric.name in RANKING for metric in metrics):
        # It has no score to give, only the report's curves.
        accumulators.append(Ranking([], [1]))
    return accumulators


def _check_label(metric: Metric, label: Column) -> None:
    problem, by_label = None, "With several labels, list each one's metrics under its name."
    if (kind := label_kind(label)).generates:
        problem = "is not offered for language models. Use a function that scores each token."
    elif kind.stands_alone:
        problem = f"is not offered for a label of the type {label.type}. It has {', '.join(kind.offered)}."
    elif kind.is_number and metric.name in (*RANKING, *BY_CLASS):
        problem = (
            f"needs classes, and the label is a number. Use rmse or mae, or give the label the type `class`. {by_label}"
        )
    elif not kind.is_number and metric.name == "rmse":
        problem = f"needs a number, and this label is a class. Use auc or f1, or give it the type `number`. {by_label}"
    elif metric.name in RANKING and (label.size or 0) > MOST_RANKED_CLASSES and "positive" not in metric.args:
        problem = f"takes at most {MOST_RANKED_CLASSES:,} classes. Use f1, or name one with args: {{positive: CLASS}}."
    if problem:
        raise InputError(f"train.metrics '{metric.name}' {problem}")


def _scored_classes(metric: Metric, label: Column) -> Sequence[int]:
    if unknown := sorted(metric.args.keys() - {"positive"}):
        raise InputError(f"train.metrics '{metric.name}' takes no argument '{unknown[0]}'. It takes only 'positive'.")
    if "positive" in metric.args:
        return (class_index(label, metric.args["positive"], f"train.metrics '{metric.name}'"),)
    return (1,) if has_two_classes(label) else range(label.size or 0)
