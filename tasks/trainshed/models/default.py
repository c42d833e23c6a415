"""The model that a recipe without `model.builder` gets, built from the types of its columns."""

import re
from collections.abc import Callable, Sequence

import keras
from keras import layers, ops

from trainshed.models.language import word_lstm
from trainshed.spec import Column, DataSpec
from trainshed.training.interfaces import Tensor
from trainshed.training.parts.named_inputs import model_with_named_inputs

_ACTIVATIONS = {"class": "softmax", "classes": "sigmoid", "number": None}
_TEXT_WIDTH = 128
_LARGEST_EMBEDDING = 2**23


def build(spec: DataSpec, units: Sequence[int] = (256,), dropout: float = 0.3) -> keras.Model:
    if spec.vocabulary:
        return word_lstm(spec)
    # An encoder finds the padding by itself.
    spare = {f"{name}:mask" for name in spec.encoders}
    columns = {name: each for name, each in {**spec.inputs, **spec.extras}.items() if name not in spare}
    names = _layer_names([*columns, *spec.targets])
    given = {name: layers.InputLayer(each.shape, dtype=each.dtype, name=name) for name, each in columns.items()}
    inputs = {name: layer.output for name, layer in given.items()}
    blocks = []
    for name, column in columns.items():
        if name in spec.encoders:
            # Encoders differ widely in the scale of their vectors.
            blocks.append(layers.LayerNormalization(name=f"scaled_{names[name]}")(spec.encoder(name)(inputs[name])))
        elif column.type != "mask":
            tower = _TOWERS.get(column.type) or (_indices if column.size else _numbers)
            blocks.append(tower(inputs[name], column, names[name], inputs.get(f"{name}:mask")))
    joined = layers.Concatenate(name="inputs_joined")(blocks) if len(blocks) > 1 else blocks[0]
    hidden = joined = layers.Dropout(dropout)(joined)
    for number, width in enumerate([units] if isinstance(units, int) else units, start=1):
        hidden = layers.Dropout(dropout)(layers.Dense(width, activation="relu", name=f"hidden{number}")(hidden))
    # The heads also see the inputs themselves, so what is linear in them is learnt at once.
    both = layers.Concatenate(name="head_inputs")([joined, hidden])
    outputs = {name: _head(both, label, names[name]) for name, label in spec.targets.items()}
    return model_with_named_inputs(given, outputs, "default")


def _head(hidden: Tensor, label: Column, name: str) -> Tensor:
    scores = layers.Dense(label.size, _ACTIVATIONS[label.type], dtype="float32", name=name)(hidden)
    # The layers learn a number in deviations from its mean, and the model gives it in its own units.
    return (
        layers.Rescaling(label.std, label.mean, dtype="float32", name=f"units_{name}")(scores) if label.std else scores
    )


def _layer_names(columns: Sequence[str]) -> dict[str, str]:
    """Gives each column a name of its own that is valid in a graph, and that no other layer has."""
    columns_by_name: dict[str, str] = {}
    for column in columns:
        name = "of_" + re.sub(r"\W", "_", column, flags=re.ASCII)
        while name in columns_by_name:
            name += str(len(columns_by_name))
        columns_by_name[name] = column
    return {column: name for name, column in columns_by_name.items()}


def _embedding(column: Column, width: int, name: str) -> layers.Embedding:
    width = min(width, max(4, _LARGEST_EMBEDDING // _first_size(column)))
    return layers.Embedding(column.size or 1, width, name=f"embedding_{name}")


def _first_size(column: Column) -> int:
    """Returns the size that widths follow from, so that a vocabulary that grows keeps its weights."""
    return column.first_size or column.size or 1


def _numbers(values: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    # Nearly the number itself up to a deviation or two, and its logarithm beyond, so outliers cannot take over.
    return ops.arcsinh(layers.Flatten()(ops.cast(values, "float32")))


def _indices(indices: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    return layers.Flatten()(_embedding(column, 8 if _first_size(column) <= 100 else 16, name)(indices))


def _pooled(vectors: Tensor, mask: Tensor) -> Tensor:
    """Sums the vectors that are no padding, and divides by the root of their number."""
    weights = ops.expand_dims(ops.cast(mask, vectors.dtype), -1)
    return ops.sum(vectors * weights, axis=1) / ops.sqrt(ops.maximum(ops.sum(weights, axis=1), 1))


def _sequence(indices: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    vectors = _embedding(column, 32, name)(indices)
    pairs = layers.Conv1D(32, 2, padding="causal", activation="relu", name=f"pairs_{name}")(vectors)
    last = mask - ops.pad(mask[:, 1:], ((0, 0), (0, 1)))
    return ops.concatenate([_pooled(vectors, mask), _pooled(pairs, mask), _pooled(vectors, last)], axis=-1)


def _text(indices: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    vectors = layers.Dropout(0.2, noise_shape=(None, None, 1))(_embedding(column, _TEXT_WIDTH, name)(indices))
    phrases = layers.Conv1D(_TEXT_WIDTH, 3, padding="same", activation="relu", name=f"phrases_{name}")(vectors)
    strongest = ops.max(phrases * ops.expand_dims(ops.cast(mask, phrases.dtype), -1), axis=1)
    return ops.concatenate([_pooled(vectors, mask), strongest], axis=-1)


def _image(pixels: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    # It suits pixels of any range, as `transform` may leave them.
    features, filters = layers.BatchNormalization(momentum=0.9, name=f"pixels_{name}")(pixels), 32
    for number in range(1, 9):
        features = layers.Conv2D(filters, 3, padding="same", use_bias=False, name=f"conv{number}_{name}")(features)
        features = layers.ReLU()(layers.BatchNormalization(momentum=0.9, name=f"norm{number}_{name}")(features))
        features, filters = layers.MaxPooling2D(padding="same")(features), min(2 * filters, 128)
        if max(features.shape[1:3]) <= 4:
            break
    return layers.Flatten()(features)


_TOWERS: dict[str, Callable[[Tensor, Column, str, Tensor], Tensor]] = {
    "text": _text,
    "sequence": _sequence,
    "image": _image,
}
