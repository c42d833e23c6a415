"""Reads and writes .caffemodel, .solverstate and mean.binaryproto files. Their content tells their kind."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
from google.protobuf.message import DecodeError, EncodeError
from numpy.typing import NDArray

from trainshed.caffe.formats import hdf5, schema
from trainshed.caffe.formats.schema import show
from trainshed.errors import InputError
from trainshed.store.location import Location

Array = NDArray[np.float32]
Kind = Literal["model", "state", "mean"]
SavedWeights = Mapping[str, Sequence[Array | None]]
"""Each layer's blobs, in Caffe's shapes. In HDF5, a blob that another layer owns is None."""

_MESSAGES: dict[Kind, str] = {"state": "SavedState", "model": "SavedNet", "mean": "Blob"}
PUBLISHED_WEIGHTS = "model.caffemodel"
# Names in a recipe's `model.files`. The other names there are those of mean files.
START_WEIGHTS = "-weights"
START_STATE = "-snapshot"

_KINDS: dict[Kind, tuple[str, str]] = {
    "model": ("a model (.caffemodel)", "Give it to -weights or -model."),
    "state": ("a solver state (.solverstate)", "Give it to -snapshot."),
    "mean": ("a mean image (.binaryproto)", "Name it in a transform_param's mean_file."),
}


@dataclass(frozen=True)
class SolverState:
    """The contents of a .solverstate file: what the optimizer needs to resume."""

    iteration: int
    history: Sequence[Array]
    """A blob for each weight of the TRAIN net, in order; twice over for AdaDelta and Adam."""
    learned_net: str = ""
    """The path of the model that was saved with it."""
    current_step: int = 0
    """How often a step or multistep policy has lowered the rate."""


def kind_of(file: Location) -> Kind:
    return _open(file)[0]


def read_weights(file: Location) -> SavedWeights:
    content = _open_as(file, "model")
    if isinstance(content, bytes):
        return hdf5.read_weights(content, str(file))
    layers = [*content.layers, *(old.oldest if old.HasField("oldest") else old for old in content.old_layers)]
    return {
        layer.name.decode(errors="replace"): [_array(blob, file) for blob in layer.blobs]
        for layer in layers
        if layer.blobs
    }


def read_state(file: Location) -> SolverState:
    content = _open_as(file, "state")
    if isinstance(content, bytes):
        state = SolverState(*hdf5.read_state(content, str(file)))
    else:
        history = [_array(blob, file) for blob in content.history]
        state = SolverState(
            content.iteration, history, content.learned_net.decode(errors="replace"), content.current_step
        )
    if state.iteration < 0:
        raise InputError(f"{file} is damaged: it stands at iteration {state.iteration}. Use another snapshot.")
    return state


def read_mean(file: Location) -> Array:
    """Reads a mean image, shaped [channels, height, width]."""
    mean = _array(_open_as(file, "mean"), file)
    if mean.ndim < 2 or prod(mean.shape[:-3]) != 1 or not np.isfinite(mean).all():
        raise InputError(f"{file} holds {show(mean.shape)} values that are not one image. Compute the mean again.")
    return mean.reshape((1, *mean.shape)[-3:])


def model_beside(file: Location, state: SolverState) -> Location:
    """Finds the model that belongs to a solver state. Snapshots get moved, so the recorded path is tried last."""
    candidates = [file.parent / file.name.replace(".solverstate", ".caffemodel")]
    if state.learned_net:
        candidates += [file.parent / state.learned_net.rsplit("/", 1)[-1], Location.parse(state.learned_net)]
    for candidate in candidates:
        # A path inside a file is no reason to contact a server that the user never named.
        if candidate != file and (candidate.local_path or candidate.parent == file.parent) and candidate.is_file():
            return candidate
    raise InputError(f"{file} needs its model, '{state.learned_net}'. Put that beside it, or give it to -weights.")


def write_weights(
    file: Location, weights: SavedWeights, *, as_hdf5: bool = False, name: str = "", types: Mapping[str, str] = {}
) -> None:
    if as_hdf5:
        file.write(hdf5.weights_bytes(weights))
        return
    net = schema.new("SavedNet", name=name.encode())
    for layer, arrays in weights.items():
        saved = net.layers.add(name=layer.encode(), type=types.get(layer, "").encode())
        for array in arrays:
            if array is None:
                raise ValueError(f"A binary model needs every blob of '{layer}', shared ones too.")
            _fill(saved.blobs.add(), array)
    _write(file, net)


def write_state(file: Location, state: SolverState, *, as_hdf5: bool = False) -> None:
    if as_hdf5:
        file.write(hdf5.state_bytes(state.iteration, state.history, state.learned_net, state.current_step))
        return
    saved = schema.new("SavedState", iteration=state.iteration, current_step=state.current_step)
    if state.learned_net:
        saved.learned_net = state.learned_net.encode()
    for array in state.history:
        _fill(saved.history.add(), array)
    _write(file, saved)


def write_mean(file: Location, mean: NDArray[np.floating]) -> None:
    """Writes a mean image, shaped [channels, height, width], as a .binaryproto file."""
    channels, height, width = mean.shape
    floats = [mean.astype("<f4").tobytes()]
    _write(file, schema.new("Blob", num=1, channels=channels, height=height, width=width, floats=floats))


def _write(file: Location, message: schema.Message) -> None:
    try:
        raw = message.SerializeToString()
    except EncodeError:
        raise InputError(f"{file} would pass protobuf's limit of 2 GiB. Set snapshot_format: HDF5.") from None
    file.write(raw)


def _open(file: Location) -> tuple[Kind, schema.Message]:
    """Reads a file, and returns its kind with the parsed message, or with the bytes if it is HDF5."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    raw = file.read()
    if raw.startswith(hdf5.SIGNATURE):
        return hdf5.kind_of(raw, str(file)), raw
    for kind, name in _MESSAGES.items():
        message = schema.new(name)
        with suppress(DecodeError):
            message.ParseFromString(raw)
            if _is_complete(kind, message):
                return kind, message
    if raw.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    raise InputError(
        f"{file} is not a Caffe model, solver state or mean, or it is cut short. Check it, or copy it again."
    )


def _is_complete(kind: Kind, message: schema.Message) -> bool:
    if kind == "state":
        return bool(message.HasField("iteration") and (message.history or message.learned_net))
    return bool(message.layers or message.old_layers) if kind == "model" else bool(message.floats or message.doubles)


def _open_as(file: Location, wanted: Kind) -> schema.Message:
    kind, content = _open(file)
    if kind != wanted:
        raise InputError(f"{file} is {_KINDS[kind][0]}, not {_KINDS[wanted][0]}. {_KINDS[kind][1]}")
    return content


def _array(blob: schema.Message, file: Location) -> Array:
    old = ("num", "channels", "height", "width")
    shape = tuple(getattr(blob, name) for name in old) if any(map(blob.HasField, old)) else tuple(blob.shape.dim)
    raw, dtype = (b"".join(blob.doubles), np.dtype("<f8")) if blob.doubles else (b"".join(blob.floats), np.dtype("<f4"))
    if len(shape) > 32 or min(shape, default=1) < 1 or len(raw) != prod(shape) * dtype.itemsize:
        raise InputError(f"{file} is damaged: a blob of {show(shape[:32])} holds {len(raw)} bytes. Copy it again.")
    return np.frombuffer(raw, dtype).astype(np.float32, copy=False).reshape(shape)


def _fill(blob: schema.Message, array: Array) -> None:
    blob.shape.SetInParent()
    blob.shape.dim.extend(array.shape)
    blob.floats.append(array.astype("<f4", copy=False).tobytes())
