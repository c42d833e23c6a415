"""Says which scores and class weights a run has for each label. Prepare and the workers go by it."""

import numpy as np
from numpy.typing import NDArray

from trainshed.config.metrics import Metric
from trainshed.config.recipe import Recipe, Train
from trainshed.config.settings import suggestion
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.spec import Column

ALWAYS = {"class": "accuracy", "classes": "accuracy", "next_word": "perplexity"}
"""By the label's type, the score that it has whatever `train.metrics` lists."""


def judged_splits(recipe: Recipe, manifest: Manifest) -> list[str]:
    """Returns the splits that are scored, the one that decides on `latest` first."""
    splits = [split for split in ("test", "validation") if split in manifest.splits]
    return sorted(splits, key=lambda split: not (recipe.gate and recipe.gated_split == split))


def metrics_of(train: Train, manifest: Manifest, label: Field) -> list[Metric]:
    listed = [metric for metric in train.metrics if metric.label in (None, label.name)]
    return listed or [Metric(name=name) for name in _defaults(train, manifest, label)]


def _defaults(train: Train, manifest: Manifest, label: Field) -> list[str]:
    if label.type == "number":
        return ["mae", "rmse"]
    if label.type == "classes":
        return ["f1"]
    # Nobody asked for it, so it must not fail for want of a class among the scored rows.
    both = all(len(split.class_counts.get(label.key, ())) == 2 for split in manifest.splits.values())
    return ["auc"] if label.column.size == 2 and both and not train.validation_batches else []


def score_names(train: Train, manifest: Manifest) -> set[str]:
    schema, names = manifest.data_schema, {"loss"}
    for label in schema.labels:
        own = {metric.result_name for metric in metrics_of(train, manifest, label)} - {"accuracy"}
        names |= {schema.score_name(label, name) for name in own | {"loss", ALWAYS.get(label.type, "loss")}}
    return names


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
    if given and label.type != "class" and train.class_weights_by_label:
        raise InputError(f"train.class_weight: the label '{label.name}' is no class. Remove it there.")
    if not given or label.type != "class":
        return None
    weights = np.ones(label.column.size or 0, np.float32)
    if given == "balanced":
        counts = manifest.splits["train"].class_counts[label.key]
        given = {index: sum(counts.values()) / (len(counts) * count) for index, count in counts.items()}
    else:
        given = {class_index(label.column, name, "train.class_weight"): weight for name, weight in given.items()}
    weights[list(given)] = list(given.values())
    return weights
