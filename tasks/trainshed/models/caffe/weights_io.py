"""Moves a model's weights and its solver's history to and from Caffe's files."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
from keras import ops

from trainshed.caffe.formats import weight_files
from trainshed.caffe.formats.weight_files import PUBLISHED_WEIGHTS, START_STATE, START_WEIGHTS, Array, SolverState
from trainshed.caffe.graph.solver import Solver
from trainshed.caffe.graph.weight_matching import match_history, match_weights
from trainshed.caffe.graph.wiring import Weight, Wiring
from trainshed.errors import InputError
from trainshed.models.caffe.axis_order import weight_to_caffe, weight_to_keras
from trainshed.models.caffe.solvers import SolverUpdate
from trainshed.store.location import Location
from trainshed.training.interfaces import Variable

log = logging.getLogger(__name__)


class NetWeights(Protocol):
    """The members of the Keras model that loading and saving its weights need."""

    solver: Solver | None
    train_net: Wiring
    test_net: Wiring

    @property
    def variable_of(self) -> Mapping[Weight, Variable]: ...

    @property
    def update(self) -> SolverUpdate: ...


def start(model: NetWeights, files: Mapping[str, str], init_from: Path | None) -> int:
    """Loads what a new run starts from, later weights over earlier ones, and returns its first iteration."""
    weights = [path for name, path in sorted(files.items()) if name.startswith(START_WEIGHTS)]
    weights += [str(init_from)] if init_from else []
    if START_STATE in files:
        return load_state(model, Location(files[START_STATE]), Location(weights[-1]))
    for path in weights:
        for note in load_weights(model, Location(path)):
            log.debug("%s", note)
    return 0


def export(model: NetWeights, folder: Location, step: int | None) -> None:
    if step is None:
        save_weights(model, folder / PUBLISHED_WEIGHTS)
    elif model.solver is not None:
        prefix = model.solver.settings.snapshot_prefix.rstrip("/").rsplit("/", 1)[-1]
        save_snapshot(model, folder / (prefix or "caffe"), step)


def load_weights(model: NetWeights, file: Location) -> list[str]:
    """Copies weights by layer name. Returns notes for the user on the layers that only one side has."""
    values, notes = match_weights(weight_files.read_weights(file), str(file), model.test_net, model.train_net)
    variables = model.variable_of
    for weight, array in values.items():
        variables[weight].assign(weight_to_keras(array))
    return notes


def load_state(model: NetWeights, file: Location, weights: Location | None = None) -> int:
    """Restores the history, and the weights from `weights` or else the state's own model. Returns the iteration."""
    if model.solver is None:
        raise InputError(f"{file} is a solver's state, but this net has no solver. Give the solver's prototxt.")
    state = weight_files.read_state(file)
    history = match_history(state, str(file), model.train_net, model.solver.type)
    load_weights(model, weights or weight_files.model_beside(file, state))
    for slot, values in zip(model.update.history, history, strict=True):
        for weight, variable in slot.items():
            variable.assign(weight_to_keras(values[weight]))
    return state.iteration


def save_weights(model: NetWeights, file: Location) -> None:
    """Writes the TRAIN net's weights. Caffe goes by the name, so `.h5` means HDF5."""
    as_hdf5 = file.name.endswith(".h5")
    nodes, variables = [node for node in model.train_net.nodes if node.weights], model.variable_of
    weights = {
        node.layer.name: [
            None if as_hdf5 and weight.owner is not node.layer else _array(variables[weight]).reshape(shape)
            for weight, shape in zip(node.weights, node.weight_shapes, strict=True)
        ]
        for node in nodes
    }
    types = {node.layer.name: node.layer.type for node in nodes}
    weight_files.write_weights(file, weights, as_hdf5=as_hdf5, name=model.train_net.net.name, types=types)


def save_snapshot(model: NetWeights, prefix: Location, iteration: int) -> tuple[Location, Location]:
    """Writes `<prefix>_iter_<iteration>.caffemodel`, then its `.solverstate`, in the solver's snapshot_format."""
    update, as_hdf5 = model.update, bool(model.solver and model.solver.hdf5)
    weights, state = (
        Location(f"{prefix}_iter_{iteration}.{kind}{'.h5' if as_hdf5 else ''}")
        for kind in ("caffemodel", "solverstate")
    )
    history = [
        _array(slot[weight]) if weight in slot else np.zeros(weight.shape, np.float32)
        for slot in update.history
        for weight in model.train_net.weights
    ]
    drops = int(update.rate_drops(iteration - 1)) if iteration else 0
    # Caffe opens only local files, so a remote model is named as it will be once both have been downloaded.
    learned_net = weights.uri if weights.local_path else weights.name
    save_weights(model, weights)
    weight_files.write_state(state, SolverState(iteration, history, learned_net, drops), as_hdf5=as_hdf5)
    return weights, state


def _array(variable: Variable) -> Array:
    return np.asarray(ops.convert_to_numpy(weight_to_caffe(variable)), np.float32)
