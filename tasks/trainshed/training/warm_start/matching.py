"""Pairs a model's layers with an earlier model's, by their paths."""

import re
from collections import Counter
from collections.abc import Iterator

import keras
from keras.layers import Layer

from trainshed.errors import InputError
from trainshed.training.inspection import own_weights, sublayers

Path = tuple[str, ...]
_UNNAMED = "#"


def _is_unnamed(layer: Layer) -> bool:
    return re.sub(r"_\d+$", "", layer.name).replace("_", "") == type(layer).__name__.lower().replace("_", "")


def weighted_layers(parent: Layer, path: Path = ()) -> Iterator[tuple[Path, Layer]]:
    """Keras's own names count all layers ever made, so a layer without a name goes by its place in its parent."""
    if own_weights(parent):
        yield path, parent
    seen: Counter[str] = Counter()
    for layer in sublayers(parent):
        seen[kind := type(layer).__name__] += _is_unnamed(layer)
        name = f"{kind}{_UNNAMED}{seen[kind]}" if _is_unnamed(layer) else layer.name
        # A part of a layer, such as an attention's `query`, says nothing without that layer's name.
        is_part = path and not isinstance(parent, keras.Model)
        yield from weighted_layers(layer, (*path[:-1], f"{path[-1]}/{name}") if is_part else (*path, name))


def _shared_end(one: Path, other: Path) -> Path:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    length = next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return one[len(one) - length :]


def matched_layers(model: Layer, earlier: Layer, uri: str) -> list[tuple[Path, Layer, Layer | None]]:
    """Returns each weighted layer with the earlier one of the same path or, failing that, with the same end of it."""
    known, wanted = dict(weighted_layers(earlier)), dict(weighted_layers(model))
    free = [path for path in known if path not in wanted]
    pairs: dict[int, tuple[Path, Layer, Layer | None]] = {}
    for path, layer in wanted.items():
        found = [path] if path in known else _nearest(path, free)
        if len(found) > 1:
            raise InputError(
                f"train.init_from: the layer '{'/'.join(path)}' could start from "
                f"{' or '.join(repr('/'.join(each)) for each in found[:2])} in {uri}. Name it as one of those is named."
            )
        # A layer that is used twice has two paths.
        if id(layer) not in pairs or pairs[id(layer)][2] is None:
            pairs[id(layer)] = (path, layer, known[found[0]] if found else None)
    return list(pairs.values())


def _nearest(path: Path, known: list[Path]) -> list[Path]:
    """A shared end counts if it holds a name, or is the whole of one path, as when a model has been nested."""
    ends = {other: _shared_end(path, other) for other in known}
    telling = {
        other: len(end)
        for other, end in ends.items()
        if end and (any(_UNNAMED not in part.partition("/")[0] for part in end) or end in (path, other))
    }
    return [other for other, length in telling.items() if length == max(telling.values())]
