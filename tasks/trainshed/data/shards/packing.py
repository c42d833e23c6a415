"""Joins a batch's columns into the one vector `features`, for a builder that takes that."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.data.shards.schema import FEATURES, Field, Schema
from trainshed.errors import InputError

MOST_VALUES = 1000
# The indices below it stand for a missing and an unknown value, which have no feature.
_FIRST_INDEX = 2


def too_fine_for_float32(mean: Any, std: Any) -> bool:
    """Whether float32 would blur some numbers, such as Unix seconds within a day.

    Numbers so small that Keras's `Normalization` takes them for constant count too.
    """
    return bool(np.any((std > 0) & (std < np.maximum(np.abs(mean) / 2**14, 1e-6))))


class Block(NamedTuple):
    """The features of one column: its numbers in their own units, or a flag for each of its values."""

    field: Field
    names: list[str]
    mean: NDArray[Any]
    std: NDArray[Any]
    indices: NDArray[Any] | None = None
    """The index that sets each flag."""

    @property
    def scaling(self) -> tuple[Any, Any]:
        """What the stored numbers were standardised by."""
        return (0.0, 1.0) if self.field.type == "unscaled" else (self.mean, self.std)


def _block(field: Field, read: Callable[[str], bytes]) -> Block:
    if field.type == "image" or (field.column.size or 0) > MOST_VALUES + _FIRST_INDEX:
        raise InputError(
            f"The column '{field.name}' ({field.about}) does not fit into the one vector `features`, which takes "
            f"numbers, dates and up to {MOST_VALUES:,} values of a column. List the other columns in data.features, "
            "or set data.inputs and build the model on spec.inputs."
        )
    if field.column.size:
        values = json.loads(read(field.file)) if field.file else field.fitted["values"]
        # Sorted, unless they were stored in the order of their features.
        order = sorted(range(len(values)), key=values.__getitem__) if field.file else range(len(values))
        names = [f"{field.name}={values[place]}" for place in order]
        return Block(field, names, np.zeros(len(names)), np.ones(len(names)), np.array(order) + _FIRST_INDEX)
    # Of a date, only the time itself.
    width = 1 if field.type == "datetime" else math.prod(filter(None, field.column.shape))
    names = [field.name] if width == 1 else [f"{field.name}[{index}]" for index in range(width)]
    return Block(field, names, *(np.ravel(each) for each in field.scaling))


class Packer:
    """Packs batches if the schema's model takes `features`, and leaves them alone if not. `read` gives a vocabulary."""

    def __init__(self, schema: Schema, read: Callable[[str], bytes]) -> None:
        self.blocks = [_block(field, read) for field in schema.inputs] if schema.model_takes == "packed" else []
        self.names = tuple(name for block in self.blocks for name in block.names)
        mean, std = (np.concatenate([[], *(getattr(b, name) for b in self.blocks)]) for name in ("mean", "std"))
        self.dtype = "float64" if too_fine_for_float32(mean, std) else "float32"
        self.mean, self.std = mean.astype(self.dtype), std.astype(self.dtype)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        # Shards of format 1 hold the vector itself.
        if not self.blocks or FEATURES in batch:
            return batch
        batch, features = dict(batch), []
        for block in self.blocks:
            stored = batch.pop(block.field.key)
            stored = stored.reshape(*stored.shape[: stored.ndim - len(block.field.column.shape)], -1)
            for extra in block.field.extras:
                del batch[block.field.key_of(extra)]
            if block.indices is None:
                mean, std = block.scaling
                features.append(stored[..., : len(block.names)] * std + mean)
            else:
                features.append((stored[..., None] == block.indices).any(axis=-2))
        return batch | {FEATURES: np.concatenate(features, axis=-1, dtype=self.dtype)}
