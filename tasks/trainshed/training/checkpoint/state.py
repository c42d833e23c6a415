"""Turns the variables of a training worker into a snapshot's arrays, and back."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.runs.snapshots import Snapshot
from trainshed.training.checkpoint.pieces import Arrays, in_pieces
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.inspection import is_float, refresh_caches, restoring
from trainshed.training.interfaces import UpdateRule, Variable

_PLAIN = (str, int, float, bool, type(None))


def describe_layers(model: keras.Model) -> list[dict[str, Any]]:
    """Describes each layer well enough to detect a changed model.

    It leaves out whatever differs between two builds of the same model.
    """
    described = []
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            described += describe_layers(layer)
            continue
        try:
            config = layer.get_config()
        except NotImplementedError:
            config = {}
        plain = {
            key: value
            for key, value in config.items()
            if key not in ("name", "seed")
            and all(isinstance(v, _PLAIN) for v in (value if isinstance(value, tuple | list) else [value]))
        }
        described.append(plain | {"layer": type(layer).__name__, "weights": [list(w.shape) for w in layer.weights]})
    layers: list[dict[str, Any]] = json.loads(json.dumps(described), parse_constant=str)
    return layers


def _layer_changes(before: Sequence[Mapping[str, Any]], after: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for number, (old, new) in enumerate(zip_longest(before, after, fillvalue={"layer": "nothing"})):
        # Only settings that both have: a newer Keras may add some.
        keys = ["layer"] if old["layer"] != new["layer"] else [key for key in old if key in new]
        yield from (
            f"layer {number} ({old['layer']}), {key}: {old[key]} -> {new[key]}" for key in keys if old[key] != new[key]
        )


def _cannot_resume(snapshot: Snapshot, differences: Sequence[str]) -> InputError:
    listed = "".join(f"\n  {difference}" for difference in differences[:10])
    return InputError(
        f"The snapshot of step {snapshot.step} cannot be resumed, because the model or the data has changed:{listed}\n"
        "Undo the change, or use a new run id."
    )


def _assign(group: str, variables: Sequence[Variable], arrays: Arrays, snapshot: Snapshot) -> None:
    stored = [arrays[f"{group}/{n}"] for n in range(sum(name.startswith(f"{group}/") for name in arrays))]
    before, after = [array.shape for array in stored], [tuple(variable.shape) for variable in variables]
    if before != after:
        changes = [f"{group} variable {n}: {a} -> {b}" for n, (a, b) in enumerate(zip_longest(before, after)) if a != b]
        raise _cannot_resume(snapshot, changes)
    for variable, array in zip(variables, stored, strict=True):
        _assign_one(variable, array)


def _assign_one(variable: Variable, array: NDArray[Any]) -> None:
    # NumPy's files hold bfloat16 as bytes of no type.
    variable.assign(array.view(tf.as_dtype(variable.dtype).as_numpy_dtype) if array.dtype.kind == "V" else array)


def _averageable(model: keras.Model) -> dict[str, Variable]:
    """Returns the weights by the names that their averages have in a snapshot."""
    return {f"averaged/{n}": each for n, each in enumerate([*model.trainable_weights, *model.non_trainable_weights])}


def _copied(value: Variable | NDArray[Any]) -> NDArray[Any]:
    return value if isinstance(value, np.ndarray) else np.asarray(value.numpy())


def restore_model(model: keras.Model, data: str, snapshot: Snapshot, arrays: Arrays, averaged: bool = True) -> None:
    """Checks a model against a snapshot and loads its weights or, with `averaged`, any moving averages of them."""
    changes = list(_layer_changes(snapshot.layers, describe_layers(model)))
    if snapshot.data != data:
        changes.append(f"prepared data: {snapshot.data} -> {data}")
    if changes:
        raise _cannot_resume(snapshot, changes)
    _assign("model", model.weights, arrays, snapshot)
    for name, weight in _averageable(model).items() if averaged else ():
        if name in arrays:
            _assign_one(weight, arrays[name])
    refresh_caches(model)


@dataclass(frozen=True)
class TrainingState:
    """The variables that a snapshot holds.

    The data position and the random state follow from the step, and need no arrays.
    """

    collectives: Collectives
    model: keras.Model
    rule: UpdateRule
    update: Sequence[Variable]
    update_is_local: bool
    sync: Sequence[Variable]
    carried: Sequence[Variable]
    rows: range

    @property
    def variables(self) -> list[Variable]:
        return [*self.model.weights, *self.update, *self.sync, *self.carried]

    @contextmanager
    def averaged(self) -> Iterator[Sequence[Variable]]:
        """Puts the weights' moving averages in their place, and yields those weights. All workers enter together."""
        if not (weights := self.rule.averaged):
            yield ()
            return
        with restoring(weights):
            self.rule.write_averages()
            if self.update_is_local:
                for weight, total in zip(weights, self.collectives.all_reduce_now(weights), strict=True):
                    weight.assign(total / self.collectives.size)
            yield weights

    def own_arrays(self) -> Arrays:
        """Copies what only this worker has, if anything."""
        return {f"update/{n}": _copied(variable) for n, variable in enumerate(self.update) if self.update_is_local}

    def capture(self) -> Iterator[Arrays]:
        """Returns the state in pieces, copied only as the chief takes them. All workers call this together."""
        carried = self.collectives.all_gather_now(self.carried)
        with self.averaged() as weights:
            wanted = set(map(id, weights))
            averaged = {name: _copied(each) for name, each in _averageable(self.model).items() if id(each) in wanted}
        groups = {
            "model": self.model.weights,
            "update": [] if self.update_is_local else self.update,
            "sync": self.sync,
            "carried": carried,
        }
        named = {f"{group}/{n}": value for group, values in groups.items() for n, value in enumerate(values)}
        return in_pieces(named | averaged, self.rule.row_variables)

    def restore(self, data: str, snapshot: Snapshot, arrays: Arrays) -> None:
        restore_model(self.model, data, snapshot, arrays, averaged=False)
        rows = slice(self.rows.start, self.rows.stop)
        own = {name: array[rows] if name.startswith("carried/") else array for name, array in arrays.items()}
        for group, variables in (("update", self.update), ("sync", self.sync), ("carried", self.carried)):
            _assign(group, variables, own, snapshot)

    def adopt_chiefs_weights(self) -> None:
        """Broadcasts the chief's weights, since a builder may use randomness that the seed does not control."""
        if self.collectives.size == 1:
            return
        weights = list(filter(is_float, self.model.weights))
        sums = np.array([[zlib.crc32(_copied(weight).tobytes()) for weight in weights]], np.int64)
        by_rank = self.collectives.all_gather_now([sums])[0]
        differing = [weight for weight, each in zip(weights, by_rank.T, strict=True) if each.min() != each.max()]
        sent = [_copied(weight).astype("float64" if weight.dtype == "float64" else "float32") for weight in differing]
        sent = sent if self.collectives.is_chief else [np.zeros_like(array) for array in sent]
        for weight, value in zip(differing, self.collectives.all_reduce_now(sent), strict=True):
            weight.assign(tf.cast(value, weight.dtype))
        refresh_caches(self.model)
