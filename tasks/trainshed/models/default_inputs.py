"""The inputs of the default model, and the names that its layers take from their columns."""

import re
from collections.abc import Sequence

from keras import layers, ops

from trainshed.models.towers import TOWERS, embedding, first_size
from trainshed.spec import DataSpec
from trainshed.training.interfaces import Tensor


def _layer_names(columns: Sequence[str]) -> dict[str, str]:
    """Gives each column a name of its own that is valid in a graph, and that no other layer has."""
    columns_by_name: dict[str, str] = {}
    for column in columns:
        name = "of_" + re.sub(r"\W", "_", column, flags=re.ASCII)
        while name in columns_by_name:
            name += str(len(columns_by_name))
        columns_by_name[name] = column
    return {column: name for name, column in columns_by_name.items()}


class Inputs:
    """An input layer for each column and extra."""

    def __init__(self, spec: DataSpec) -> None:
        # An encoder finds the padding by itself.
        spare = {f"{name}:mask" for name in spec.encoders}
        self.columns = {name: each for name, each in {**spec.inputs, **spec.extras}.items() if name not in spare}
        self.names, self._spec = _layer_names([*self.columns, *spec.targets]), spec
        self.layers = {
            name: layers.InputLayer(each.shape, dtype=each.dtype, name=name) for name, each in self.columns.items()
        }
        self.tensors = {name: layer.output for name, layer in self.layers.items()}

    @staticmethod
    def has_tower(spec: DataSpec, name: str) -> bool:
        return name in spec.encoders or (name in spec.columns and spec.columns[name].type in TOWERS)

    def vector(self, name: str) -> Tensor:
        """Returns one vector for each row of any column: its tower's, its embeddings, or its numbers."""
        if self.has_tower(self._spec, name):
            return self.tower(name)
        column, values = self.columns[name], self.tensors[name]
        if column.size:
            return layers.Flatten()(embedding(column, 8 if first_size(column) <= 100 else 16, self.names[name])(values))
        return ops.arcsinh(layers.Flatten()(ops.cast(values, "float32")))

    def tower(self, name: str) -> Tensor:
        """Returns the vector of a text, a sequence or an image."""
        column, given = self.columns[name], self.tensors[name]
        if name in self._spec.encoders:
            # Encoders differ widely in the scale of their vectors.
            return layers.LayerNormalization(name=f"scaled_{self.names[name]}")(self._spec.encoder(name)(given))
        return TOWERS[column.type](given, column, self.names[name], self.tensors.get(f"{name}:mask"))
