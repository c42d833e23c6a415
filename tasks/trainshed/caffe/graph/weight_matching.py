"""Matches saved blobs with a net's weights, as Caffe does. Needs no TensorFlow, so it can run before any work."""

from math import prod

from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.formats.weight_files import Array, SavedWeights, SolverState
from trainshed.caffe.graph.wiring import Weight, Wiring
from trainshed.errors import InputError

HISTORY_SLOTS = {"SGD": 1, "Nesterov": 1, "AdaGrad": 1, "RMSProp": 1, "AdaDelta": 2, "Adam": 2}


def match_weights(saved: SavedWeights, file: str, *wirings: Wiring) -> tuple[dict[Weight, Array], list[str]]:
    """Matches saved blobs to weights by layer name. Returns their values, and notes on unmatched layers."""
    nodes = {node.layer.name: node for wiring in wirings for node in wiring.nodes if node.weights}
    values: dict[Weight, Array] = {}
    for name, arrays in saved.items():
        if not (node := nodes.get(name)):
            continue
        padded = [*arrays, *[None] * (len(node.weights) - len(arrays))]
        fits = len(padded) == len(node.weights) and all(
            weight.owner.name != name if array is None else _fits(array.shape, shape)
            for array, shape, weight in zip(padded, node.weight_shapes, node.weights, strict=True)
        )
        if not fits:
            found = ", ".join(show(array.shape) for array in arrays if array is not None)
            raise node.layer.error(
                f"has weights of {', '.join(map(show, node.weight_shapes))}, but {file} holds {found}. "
                "Use the net that it was trained with, or rename the layer to train it afresh."
            )
        for array, weight in zip(padded, node.weights, strict=True):
            if array is not None:
                values[weight] = array.reshape(weight.shape)
    if nodes and not values:
        raise InputError(f"{file} has weights for none of the net's layers, which are matched by name. Check the file.")
    notes = []
    if fresh := [name for name, node in nodes.items() if not all(weight in values for weight in node.weights)]:
        notes.append(f"{file} has no weights for these layers, which keep their values: {', '.join(fresh)}.")
    if unused := [name for name in saved if name not in nodes]:
        notes.append(f"{file} has weights for layers that the net lacks: {', '.join(unused)}.")
    return values, notes


def match_history(state: SolverState, file: str, train: Wiring, solver_type: str) -> list[dict[Weight, Array]]:
    """Matches a solver state's history to weights. Returns each weight's values for each optimizer slot."""
    weights, slots = train.weights, HISTORY_SLOTS[solver_type]
    remedy = "Resume with the solver and net that saved it, or start from its model with -weights."
    if len(state.history) != slots * len(weights):
        raise InputError(
            f"{file} has {len(state.history)} history blobs, but {solver_type} needs {slots * len(weights)} "
            f"for this net. {remedy}"
        )
    history: list[dict[Weight, Array]] = [{} for _ in range(slots)]
    for index, (array, weight) in enumerate(zip(state.history, weights * slots, strict=True)):
        if not _fits(array.shape, weight.shape):
            raise weight.owner.error(
                f"has weights of {show(weight.shape)}, but {file} has {show(array.shape)}. {remedy}"
            )
        history[index // len(weights)][weight] = array.reshape(weight.shape)
    return history


def _fits(saved: Shape, shape: Shape) -> bool:
    """Returns whether a saved blob has a weight's shape. Old files pad every shape to four axes with leading ones."""
    return saved == shape or (len(saved) == 4 and prod(saved) == prod(shape) and saved[4 - len(shape) :] == shape)
