"""The default model for a label `item`: the tower that turns a row's inputs into a query's vector."""

import keras
from keras import layers

from trainshed.models.default_inputs import Inputs
from trainshed.spec import DataSpec
from trainshed.training.named_inputs import model_with_named_inputs


def build(spec: DataSpec, units: int = 64, dropout: float = 0.1) -> keras.Model:
    """The vector is the sum of an embedding of each id and category, and of a small network over the other inputs."""
    inputs = Inputs(spec)
    ids = [name for name, column in spec.inputs.items() if column.type in ("id", "category")]
    vectors = [
        layers.Embedding(inputs.columns[name].size, units, name=f"embedding_{inputs.names[name]}")(inputs.tensors[name])
        for name in ids
    ]
    if others := [inputs.vector(name) for name, e in inputs.columns.items() if name not in ids and e.type != "mask"]:
        hidden = layers.Dense(2 * units, "relu", name="hidden")(layers.Dropout(dropout)(layers.Concatenate()(others)))
        start = keras.initializers.RandomNormal(stddev=0.01)
        vectors.append(layers.Dense(units, kernel_initializer=start, name="other_inputs")(hidden))
    return model_with_named_inputs(inputs.layers, layers.Add()(vectors) if vectors[1:] else vectors[0], "query_tower")
