"""The default model's batch size, length and early stopping, which follow from the amount of data."""

import math
from typing import Any

from trainshed.config.recipe import MOST_STEPS, Recipe
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.blocks import is_plain_table
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Schema

_SMALLEST_BATCH, _LARGEST_BATCH = 64, 8192
# The memory of a step grows with the rows times their inputs and classes.
_CELLS_OF_A_BATCH = 2**20
_SCORING_ROWS = 512
_FEWEST_STEPS_BETWEEN_CHECKS, _CHECKS_IN_AN_EPOCH = 50, 4
_LEAST_LIMIT, _MOST_EPOCHS = 2500, 40
_MANY_ROWS = 100_000


def _batch_size(schema: Schema, rows: float) -> int:
    """Returns the power of two nearest to twice the root of the rows. Texts and images need more, smaller steps."""
    if not is_plain_table(schema):
        return _SMALLEST_BATCH
    return max(_SMALLEST_BATCH, min(2 ** round(math.log2(2 * math.sqrt(rows))), _largest_batch(schema)))


def _largest_batch(schema: Schema) -> int:
    width = sum(math.prod(filter(None, each.column.shape)) for each in schema.inputs)
    width += sum(each.column.size or 1 for each in schema.labels)
    return int(min(_LARGEST_BATCH, 2 ** math.floor(math.log2(max(1, _CELLS_OF_A_BATCH / width)))))


def default_rule(recipe: Recipe, manifest: Manifest) -> dict[str, Any]:
    """Returns the keys of `train` that the recipe leaves to the default model."""
    train, schema, split = recipe.train, manifest.data_schema, manifest.splits["train"]
    is_open = train.steps is None and train.epochs is None
    if not (recipe.has_default_rule or is_open):
        return {}
    rows = split.tokens / train.sequence_length or split.rows
    own = label_kind(schema.label).rule(recipe, schema, rows)
    most_epochs = own.pop("epochs", None)
    rule: dict[str, Any] = {"batch_size": train.batch_size if train.says("batch_size") else _batch_size(schema, rows)}
    rule |= {key: value for key, value in own.items() if not train.says(key) or getattr(train, key) is None}
    epoch = rows / (rule["batch_size"] * train.accumulate)
    rule["validate_every"] = train.validate_every or max(
        _FEWEST_STEPS_BETWEEN_CHECKS, math.ceil(epoch / _CHECKS_IN_AN_EPOCH)
    )
    # A user's loss may compare rows, and is then scored on batches as large as those it trains on.
    if is_plain_table(schema) and not (train.scoring_batch_size or train.validation_batches or train.loss):
        rule.setdefault("scoring_batch_size", max(_SMALLEST_BATCH, min(_SCORING_ROWS, _largest_batch(schema))))
    if is_open:
        # The more rows, the less a further pass over them gains.
        epochs = _MOST_EPOCHS * min(1, _MANY_ROWS / rows) ** 0.3
        steps = most_epochs * epoch if most_epochs else max(_LEAST_LIMIT, epochs * epoch)
        rule["steps"] = min(MOST_STEPS - 1, math.ceil(steps))
    if "validation" in manifest.splits and not train.patience:
        # A length that was asked for is kept, and the best step is published all the same.
        rule["patience"] = MOST_STEPS if not is_open else 10 if rows <= _MANY_ROWS else 4
    return rule
