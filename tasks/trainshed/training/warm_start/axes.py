"""Says where each row of an earlier model's weights belongs, when words, categories or classes have changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np
from keras.layers import Layer

from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field
from trainshed.training.inspection import own_weights
from trainshed.training.interfaces import Array
from trainshed.training.parts.ensemble import ensemble_of
from trainshed.training.parts.wiring import Wiring
from trainshed.training.warm_start.matching import weighted_layers


@dataclass(frozen=True)
class Axis:
    """An axis of some weights, with the places before and now of what both models know."""

    sizes: tuple[int, int]
    before: Array
    now: Array
    layers: Sequence[Layer] = field(default_factory=list)
    """Those that are known to have it. In the others it shows only by a changed size."""
    position: int | None = None
    """Which axis it is in those layers' weights, if not any of that size."""


def _by_name(
    before: Sequence[str], now: Sequence[str], layers: Sequence[Layer], position: int | None = None
) -> Iterator[Axis]:
    places = {name: place for place, name in enumerate(before)}
    shared = np.array([(places[name], place) for place, name in enumerate(now) if name in places], int)
    if len(shared) and list(before) != list(now):
        yield Axis((len(before), len(now)), shared[:, 0], shared[:, 1], layers, position)


def _classes(label: Field) -> Sequence[str]:
    return label.column.names or [str(index) for index in range(label.column.size or 0)]


def _heads(model: keras.Model, wiring: Wiring, labels: int) -> list[list[Layer]]:
    """Returns, for each label, the last weighted layer before its output, where that can be told."""
    leading = [model] if labels == 1 else []
    if getattr(model, "outputs", None) and not wiring.state_shapes and not isinstance(model, keras.Sequential):
        leading = [keras.Model(model.inputs, output) for output in wiring.by_label(model.output)]
    found = [[layer for _, layer in weighted_layers(each)] for each in leading]
    if ensemble_of(model):
        return [[layer for layer in layers if layer.name.startswith(("of_", "direct_"))] for layers in found]
    return [layers[-1:] for layers in found] or [[]] * labels


def ensemble_axes(model: keras.Model, earlier: keras.Model) -> Iterator[Axis]:
    """Yields the axes of the default model for tables whose columns have changed."""
    if ensemble := ensemble_of(model):
        for before, now in zip(ensemble.axes_of(earlier), ensemble.axes_of(model), strict=False):
            layers = [layer for layer in model.layers if layer.name in now.layers]
            yield from _by_name(before.names, now.names, layers, now.position)


def changed_axes(model: keras.Model, wiring: Wiring, earlier: EarlierModel, prepared: Prepared) -> list[Axis]:
    schema, layers, axes = prepared.schema, [layer for _, layer in weighted_layers(model)], list[Axis]()
    if schema.sampling == "token_stream":
        return list(_by_name(earlier.vocabulary, prepared.vocabulary, layers))
    mixing = next((n for n, each in enumerate(layers) if any(len(w.shape) > 1 for w in own_weights(each))), 0)
    axes += _by_name(earlier.feature_names, prepared.packer.names, layers[: mixing + 1], 0)
    only = earlier.schema.label if len(schema.labels) == len(earlier.schema.labels) == 1 else None
    pairs = [(only or earlier.field(label.name), label) for label in schema.labels]
    if any(before and _classes(before) != _classes(label) for before, label in pairs):
        for (before, label), head in zip(pairs, _heads(model, wiring, len(pairs)), strict=True):
            axes += _by_name(_classes(before) if before else (), _classes(label), head, -1)
    for now in schema.inputs:
        before = earlier.field(now.name)
        for extra, column in ({"": now.column} | now.extras).items() if before else ():
            # Prepare has left each of the earlier values in its place.
            size = before and ({"": before.column} | before.extras).get(extra, column).size
            if size and column.size and size < column.size and now.file:
                axes.append(Axis((size, column.size), np.arange(size), np.arange(size)))
    return axes


def fitted(earlier: Array, fresh: Array, layer: Layer, axes: Sequence[Axis]) -> Array | None:
    """Returns the fresh weight with all that the earlier one knows put in, or None if they do not correspond."""
    if earlier.ndim != fresh.ndim:
        return None
    before, now = [], []
    for number, sizes in enumerate(zip(earlier.shape, fresh.shape, strict=True)):
        possible = [axis for axis in axes if axis.sizes == sizes]
        certain = [
            axis
            for axis in possible
            if layer in axis.layers
            and (
                axis.position is None
                or (axis.position % fresh.ndim == number and not _is_bias_of_first(axis, layer, fresh))
            )
        ]
        axis = next(iter(certain or (possible if sizes[0] != sizes[1] else ())), None)
        if axis is None and sizes[0] != sizes[1]:
            return None
        before.append(np.arange(sizes[0]) if axis is None else axis.before)
        now.append(np.arange(sizes[1]) if axis is None else axis.now)
    if (
        all(np.array_equal(a, b) and len(a) == size for a, b, size in zip(before, now, fresh.shape, strict=True))
        and earlier.shape == fresh.shape
    ):
        return earlier
    result = fresh.copy()
    result[np.ix_(*now)] = earlier[np.ix_(*before)]
    return result


def _is_bias_of_first(axis: Axis, layer: Layer, weight: Array) -> bool:
    """It has a value for each output, which may happen to be as many as the inputs."""
    return axis.position == 0 and weight.ndim == 1 and any(len(each.shape) > 1 for each in own_weights(layer))
