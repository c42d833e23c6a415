"""Reads and writes Caffe's models and solver states in HDF5."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError

Array = NDArray[np.float32]
SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MAX_BLOBS = 64
# Beyond what compression achieves on weights: a small file must not be able to claim gigabytes.
_MAX_EXPANSION = 1000


def kind_of(raw: bytes, name: str) -> Literal["model", "state"]:
    with _reading(raw, name) as file:
        if "history" in file and "iter" in file:
            return "state"
        if "data" in file and hasattr(file["data"], "keys"):
            return "model"
    raise InputError(f"{name} is HDF5, but not a Caffe model or solver state. Give a file that Caffe saved.")


def read_weights(raw: bytes, name: str) -> dict[str, list[Array | None]]:
    weights: dict[str, list[Array | None]] = {}
    with _reading(raw, name) as file:
        for layer, group in file["data"].items():
            count = max(map(int, group.keys()), default=-1) + 1
            if count > _MAX_BLOBS:
                raise ValueError(f"'{layer}' claims {count} blobs")
            if count:
                weights[layer] = [_array(group[key], raw) if key in group else None for key in map(str, range(count))]
    return weights


def read_state(raw: bytes, name: str) -> tuple[int, list[Array], str, int]:
    with _reading(raw, name) as file:
        history = [_array(file["history"][str(index)], raw) for index in range(len(file["history"]))]
        learned_net = _values(file["learned_net"], raw).item().decode(errors="replace") if "learned_net" in file else ""
        iteration, step = (int(_values(file[key], raw).item()) for key in ("iter", "current_step"))
        return iteration, history, learned_net, step


def check_names(layers: Iterable[str]) -> None:
    for layer in layers:
        if "/" in layer or layer in ("", "."):
            raise InputError(f"Caffe's HDF5 files cannot hold a layer named '{layer}'. Rename it, or use BINARYPROTO.")


def weights_bytes(weights: Mapping[str, Sequence[Array | None]]) -> bytes:
    check_names(weights)
    buffer = io.BytesIO()
    with _h5py().File(buffer, "w") as file:
        data = file.create_group("data")
        for layer, arrays in weights.items():
            _add(data.create_group(layer), arrays)
    return buffer.getvalue()


def state_bytes(iteration: int, history: Sequence[Array], learned_net: str, current_step: int) -> bytes:
    buffer = io.BytesIO()
    with _h5py().File(buffer, "w") as file:
        file["iter"] = np.array([iteration], np.int32)
        file["current_step"] = np.array([current_step], np.int32)
        if path := learned_net.encode():
            # Caffe reads a C string, so the terminator has to be stored.
            file["learned_net"] = np.array(path, f"S{len(path) + 1}")
        _add(file.create_group("history"), history)
    return buffer.getvalue()


def _add(group: Any, arrays: Sequence[Array | None]) -> None:
    for index, array in enumerate(arrays):
        if array is not None:
            group[str(index)] = array


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise InputError("Caffe's HDF5 files need h5py. Install it with `pip install h5py`.") from None
    return h5py


@contextmanager
def _reading(raw: bytes, name: str) -> Iterator[Any]:
    h5py = _h5py()
    try:
        with h5py.File(io.BytesIO(raw), "r") as file:
            if link := file.visititems_links(lambda key, link: None if isinstance(link, h5py.HardLink) else key):
                raise ValueError(f"'{link}' is a link")
            yield file
    except (
        OSError,
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
        OverflowError,
        SystemError,
    ) as error:
        raise InputError(f"{name} is damaged, or not as Caffe writes HDF5: {error}. Copy it again.") from None


def _values(dataset: Any, raw: bytes) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual or dataset.nbytes > _MAX_EXPANSION * len(raw):
        raise ValueError(f"the values of '{dataset.name}' are not in the file")
    return np.asarray(dataset[()])


def _array(dataset: Any, raw: bytes) -> Array:
    return _values(dataset, raw).astype(np.float32, casting="same_kind", copy=False)
