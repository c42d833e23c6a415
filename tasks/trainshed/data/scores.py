"""Says which scores and class weights a run has for each label. Prepare and the workers go by it."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from trainshed.config.metric_names import BY_CLASS, OF_ONE_KIND, RANKING
from trainshed.config.metrics import Metric
from trainshed.config.recipe import Recipe, Train
from trainshed.config.settings import suggestion
from trainshed.data.labels.one_class import has_a_rare_class
from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.spec import Column

_AFFIRMATIVE = ("1", "true", "yes", "y", "t", "positive", "pos")


def judged_splits(recipe: Recipe, manifest: Manifest) -> list[str]:
    """Returns the splits that are scored, the one that decides on `latest` first."""
    splits = [split for split in ("test", "validation") if split in manifest.splits]
    return sorted(splits, key=lambda split: not (recipe.gate and recipe.gated_split == split))


def has_two_classes(label: Field | Column) -> bool:
    return label_kind(label).picks_one and (label.column if isinstance(label, Field) else label).size == 2


def positive_class(recipe: Recipe, manifest: Manifest, label: Field) -> int:
    """Returns the class that a threshold and the default scores are about.

    Unless the recipe names it, that is the second one. Only where the names do not say is it the clearly rarer.
    """
    if not has_two_classes(label):
        return 1
    if recipe.evaluate.positive is not None:
        return class_index(label.column, recipe.evaluate.positive, "evaluate.positive")
    for metric in recipe.train.metrics:
        if metric.label in (None, label.name) and "positive" in metric.args:
            return class_index(label.column, metric.args["positive"], f"train.metrics '{metric.name}'")
    names = [name.lower() for name in label.column.names or ("0", "1")]
    if affirmed := [index for index, name in enumerate(names) if name in _AFFIRMATIVE]:
        return affirmed[-1]
    counts = manifest.splits["train"].class_counts.get(label.key, {})
    return 0 if 2 * counts.get(0, 0) < counts.get(1, 0) else 1


def metrics_of(recipe: Recipe, manifest: Manifest, label: Field) -> list[Metric]:
    listed, asked = [metric for metric in recipe.train.metrics if metric.label in (None, label.name)], recipe.evaluate
    for name in (
        each.name for each in listed if each.name in OF_ONE_KIND and each.name not in label_kind(label).offered
    ):
        raise InputError(f"train.metrics '{name}' is no score of the label '{label.name}', a {label.type}. Remove it.")
    positive = positive_class(recipe, manifest, label)
    metrics = listed or [
        Metric(name=name) for name in label_kind(label).default_metrics(recipe.train, manifest, label, positive)
    ]
    if not has_two_classes(label) or (listed and asked.threshold is None and asked.positive is None):
        return metrics
    if asked.threshold is not None:
        metrics += [Metric(name=name) for name in BY_CLASS if all(each.name != name for each in metrics)]
    if positive:
        return metrics
    about = {"positive": (label.column.names or ("0", "1"))[positive]}
    return [e.model_copy(update={"args": about | e.args}) if e.name in (*RANKING, *BY_CLASS) else e for e in metrics]


def score_names(recipe: Recipe, manifest: Manifest) -> set[str]:
    schema, names = manifest.data_schema, {"loss"}
    for label in schema.labels:
        own = {metric.result_name for metric in metrics_of(recipe, manifest, label)} - {"accuracy"}
        names |= {schema.score_name(label, name) for name in {"loss", *own, *label_kind(label).always(label)}}
    return names


def headline_of(recipe: Recipe, manifest: Manifest, scores: Collection[str]) -> str | None:
    """Returns the score to read first. With a rare class that is never accuracy, unless the recipe lists it first."""
    schema, label = manifest.data_schema, manifest.data_schema.label
    listed = [metric.result_name for metric in recipe.train.metrics if metric.label in (None, label.name)]
    is_misleading = has_a_rare_class(manifest, label) or recipe.evaluate.threshold is not None
    usual = [*(["auc", "f1"] if is_misleading else label_kind(label).headline), "loss"]
    names = [*(schema.score_name(label, name) for name in (*listed, *usual)), "loss"]
    return next((name for name in names if name in scores), None)


def class_index(label: Column, given: object, key: str) -> int:
    """Finds a class that the recipe names."""
    names, text = list(label.names or map(str, range(label.size or 0))), str(given)
    if text in names:
        return names.index(text)
    # Among a metric's `args`, an unquoted Yes is a boolean.
    spellings = next((each for each in (("true", "yes", "on"), ("false", "no", "off")) if text.lower() in each), ())
    for index in (index for index, name in enumerate(names) if name.lower() in spellings):
        return index
    raise InputError(f"{key}: there is no class '{given}'. {suggestion(text, names[:50])}")


def class_weights(train: Train, manifest: Manifest, label: Field) -> NDArray[np.float32] | None:
    given = train.class_weight_of(label.name)
    if given and not label_kind(label).picks_one and train.class_weights_by_label:
        raise InputError(f"train.class_weight: the label '{label.name}' is no class. Remove it there.")
    if not given or not label_kind(label).picks_one:
        return None
    weights = np.ones(label.column.size or 0, np.float32)
    if given == "balanced":
        counts = manifest.splits["train"].class_counts[label.key]
        given = {index: sum(counts.values()) / (len(counts) * count) for index, count in counts.items()}
    else:
        given = {class_index(label.column, name, "train.class_weight"): weight for name, weight in given.items()}
    weights[list(given)] = list(given.values())
    return weights
