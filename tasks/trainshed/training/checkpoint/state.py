"""Turns the variables of a training worker into a snapshot's arrays, and back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.runs.snapshots import Snapshot
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.interfaces import Variable

Arrays = dict[str, NDArray[Any]]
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
        variable.assign(array)


def _copied(value: Variable | NDArray[Any]) -> NDArray[Any]:
    return value if isinstance(value, np.ndarray) else np.asarray(value.numpy())


def load_arrays(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def restore_model(model: keras.Model, data: str, snapshot: Snapshot, arrays: Arrays) -> None:
    changes = list(_layer_changes(snapshot.layers, describe_layers(model)))
    if snapshot.data != data:
        changes.append(f"prepared data: {snapshot.data} -> {data}")
    if changes:
        raise _cannot_resume(snapshot, changes)
    _assign("model", model.weights, arrays, snapshot)


@dataclass(frozen=True)
class TrainingState:
    """The variables that a snapshot holds.

    The data position and the random state follow from the step, and need no arrays.
    """

    collectives: Collectives
    model: keras.Model
    update: Sequence[Variable]
    update_is_local: bool
    sync: Sequence[Variable]
    carried: Sequence[Variable]
    rows: range

    @property
    def variables(self) -> list[Variable]:
        return [*self.model.weights, *self.update, *self.sync, *self.carried]

    def capture(self) -> Arrays:
        """Copies the state into arrays. All workers call this together, and only the chief gets the arrays."""
        by_rank = [variable.numpy()[None] for variable in self.update] if self.update_is_local else []
        gathered = self.collectives.all_gather_now([*by_rank, *self.carried])
        if not self.collectives.is_chief:
            return {}
        groups = {
            "model": self.model.weights,
            "update": [] if self.update_is_local else self.update,
            "update_by_rank": gathered[: len(by_rank)],
            "sync": self.sync,
            "carried": gathered[len(by_rank) :],
        }
        return {f"{group}/{n}": _copied(value) for group, values in groups.items() for n, value in enumerate(values)}

    def restore(self, data: str, snapshot: Snapshot, arrays: Arrays) -> None:
        restore_model(self.model, data, snapshot, arrays)
        own = {}
        for name, array in arrays.items():
            group, number = name.split("/")
            if group == "update_by_rank":
                # A rank that is new takes over an old one's state.
                own[f"update/{number}"] = array[self.collectives.rank % len(array)]
            else:
                own[name] = array[self.rows.start : self.rows.stop] if group == "carried" else array
        for group, variables in (("update", self.update), ("sync", self.sync), ("carried", self.carried)):
            _assign(group, variables, own, snapshot)

    def adopt_chiefs_weights(self) -> None:
        """Broadcasts the chief's weights, since a builder may use randomness that the seed does not control."""
        weights = [weight for weight in self.model.weights if weight.dtype == "float32"]
        sent = [
            weight.numpy() if self.collectives.is_chief else np.zeros(weight.shape, np.float32) for weight in weights
        ]
        for weight, value in zip(weights, self.collectives.all_reduce_now(sent), strict=True):
            weight.assign(value)
