"""Refuses keys of `evaluate` that the prepared data cannot honour, before its training is paid for."""

import math

from trainshed.config.recipe import Recipe
from trainshed.data.labels.registry import label_kind
from trainshed.data.plan import slices_to_keep
from trainshed.data.scores import has_two_classes, positive_class
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import FEATURES
from trainshed.data.slices import sliced_input
from trainshed.errors import InputError


def check_evaluate(recipe: Recipe, manifest: Manifest) -> None:
    asked, schema = recipe.evaluate, manifest.data_schema
    kinds = " and ".join(
        f"'{each.name}' has {each.about}" if label_kind(each).picks_one else f"'{each.name}' is of the type {each.type}"
        for each in schema.labels
    )
    pairs = [label for label in schema.labels if has_two_classes(label)]
    for key in ("threshold", "positive"):
        if getattr(asked, key) is not None and not pairs:
            raise InputError(f"evaluate.{key} is for a label of two classes, and {kinds}. Remove it.")
    if asked.interval and not any(label_kind(label).is_number for label in schema.labels):
        raise InputError(f"evaluate.interval is for a label that is a number, and {kinds}. Remove it.")
    positives = {label.key: positive_class(recipe, manifest, label) for label in pairs}
    if key := asked.needs_validation or "":
        _check_validation(recipe, manifest, key, positives)
    if recipe.sliced_columns and (schema.sampling != "rows" or FEATURES in manifest.columns):
        raise InputError("evaluate.slices needs a table's columns, and this prepared data has none. Remove it.")
    if recipe.sliced_columns and manifest.splits.keys() == {"train"}:
        raise InputError("evaluate.slices needs rows to score. Set data.test, data.validation or data.holdout.")
    for name in set(recipe.sliced_columns) - set(slices_to_keep(recipe)):
        sliced_input(schema, name)


def _check_validation(recipe: Recipe, manifest: Manifest, key: str, positives: dict[str, int]) -> None:
    if (split := manifest.splits.get("validation")) is None:
        raise InputError(f"{key} is chosen on the validation rows, and there are none. Set data.holdout, or remove it.")
    if (coverage := recipe.evaluate.interval) and split.rows < (needed := math.ceil(round(2 / (1 - coverage), 6)) - 1):
        raise InputError(
            f"evaluate.interval of {coverage:g} needs {needed:,} validation rows, and there are {split.rows:,}. "
            "Raise data.holdout, or lower it."
        )
    if key == "evaluate.threshold" and not all(split.class_counts[label].get(n) for label, n in positives.items()):
        raise InputError(f"{key}: no validation row is positive. Raise data.holdout, or give it as a number.")
