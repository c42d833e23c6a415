"""A snapshot's arrays as files. A large array is cut by rows, so that no more than a piece is ever copied in memory."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.errors import StoreError
from trainshed.runs.snapshots import Snapshot, Snapshots
from trainshed.training.interfaces import Variable

Arrays = dict[str, NDArray[Any]]
PIECE_BYTES = 128 * 2**20


def _cut(name: str, value: Any, by_rows: bool) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yields an array whole or, if it is large, in runs of rows. The rows from `start` on are named `name@start`."""
    size = math.prod(value.shape) * tf.as_dtype(value.dtype).size
    if size <= PIECE_BYTES:
        yield name, value if isinstance(value, np.ndarray) else np.asarray(value.numpy())
        return
    count, step = value.shape[0], max(PIECE_BYTES * value.shape[0] // size, 1)
    whole = value.value if by_rows else tf.convert_to_tensor(value)
    for start in range(0, count, step):
        yield f"{name}@{start}", tf.gather(whole, tf.range(start, min(start + step, count))).numpy()


def in_pieces(values: Mapping[str, Any], by_rows: Iterable[Variable] = ()) -> Iterator[Arrays]:
    """Yields one piece at least. `by_rows` are the variables that TensorFlow would copy if they were read whole."""
    piece: Arrays = {}
    size, sparse = 0, set(map(id, by_rows))
    for name, value in values.items():
        for key, array in _cut(name, value, id(value) in sparse):
            if piece and size + array.nbytes > PIECE_BYTES:
                yield piece
                piece, size = {}, 0
            piece[key], size = array, size + array.nbytes
    yield piece


def write_arrays(path: Path, arrays: Arrays) -> Path:
    try:
        np.savez(path, allow_pickle=False, **arrays)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise StoreError(f"Cannot write {path}: {error.strerror}. Free some space on the scratch disk.") from None
    return path


def load_arrays(snapshots: Snapshots, snapshot: Snapshot, scratch: Path, rank: int | None = None) -> Arrays:
    """Loads a snapshot's arrays and, with `rank`, that worker's own state. A new rank takes over an old one's.

    Without a rank nothing is trained, so the optimizer's state is left out. It may be twice the size of the model.
    """
    own = [snapshot.by_rank[rank % len(snapshot.by_rank)]] if snapshot.by_rank and rank is not None else []
    parts: dict[str, list[NDArray[Any]]] = {}
    for file in (*snapshot.pieces, snapshot.state, *own):
        with np.load(snapshots.fetch(snapshot, scratch, file), allow_pickle=False) as archive:
            for key in (key for key in archive.files if rank is not None or not key.startswith("update")):
                name, rows = _upgraded(key.partition("@")[0], archive[key], rank or 0)
                parts.setdefault(name, []).append(rows)
    return {name: np.concatenate(cut) if len(cut := parts.pop(name)) > 1 else cut[0] for name in list(parts)}


def _upgraded(name: str, array: NDArray[Any], rank: int) -> tuple[str, NDArray[Any]]:
    """Takes this rank's row of the optimizer states that format 1 stacked in one array."""
    group, _, number = name.partition("/")
    return (f"update/{number}", array[rank % len(array)]) if group == "update_by_rank" else (name, array)
