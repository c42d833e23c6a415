"""Joins a table's columns of like shape for their way into a traced function, which takes them apart again.

Handing a function a tensor costs more than most of its operations do, and a table may have thousands of columns.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.training.interfaces import Batch, Tensor

_FEWEST = 4
_BETWEEN_KEYS = "-"


def joined(batch: Batch) -> Columns:
    """Stacks like inputs along a new last axis, under their joined keys. Tensors are left as they are."""
    alike: dict[tuple[Any, ...], list[str]] = {}
    for key, column in batch.items():
        if isinstance(column, np.ndarray) and key.startswith("input"):
            alike.setdefault((column.dtype, column.shape), []).append(key)
    columns = dict(batch)
    for keys in (sorted(keys) for keys in alike.values() if len(keys) >= _FEWEST):
        columns[_BETWEEN_KEYS.join(keys)] = np.stack([columns.pop(key) for key in keys], axis=-1)
    return columns


def apart(batch: Batch) -> dict[str, Tensor]:
    """Undoes `joined`."""
    columns: dict[str, Tensor] = {}
    for name, column in batch.items():
        keys = name.split(_BETWEEN_KEYS)
        columns |= zip(keys, tf.unstack(column, len(keys), axis=-1) if keys[1:] else [column], strict=True)
    return columns
