"""Joins a table's columns into the one vector `features`. Categories become zeros and ones only in a batch."""

import numpy as np

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import FEATURES, Field, Schema


def _names(field: Field) -> list[str]:
    if "values" in field.fitted:
        return [f"{field.name}={value}" for value in field.fitted["values"]]
    (width,) = field.column.shape
    return [field.name] if width == 1 else [f"{field.name}[{index}]" for index in range(width or 0)]


def feature_names(schema: Schema) -> tuple[str, ...] | None:
    return tuple(name for field in schema.inputs for name in _names(field)) if schema.model_takes == "packed" else None


def packed(batch: Columns, schema: Schema) -> Columns:
    # Shards of format 1 hold the vector itself.
    if schema.model_takes != "packed" or FEATURES in batch:
        return batch
    blocks = []
    for field in schema.inputs:
        stored, size = batch.pop(field.key), field.column.size
        # A value that is missing or unknown, 0 or 1, is all zeros.
        blocks.append(stored if size is None else (stored[..., None] == np.arange(2, size)).astype(np.float32))
    return batch | {FEATURES: np.concatenate(blocks, axis=-1)}
