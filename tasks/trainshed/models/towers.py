"""The default model's small networks for texts, sequences and images. Each gives one vector for each row."""

from collections.abc import Callable

from keras import layers, ops

from trainshed.spec import Column
from trainshed.training.interfaces import Tensor

_TEXT_WIDTH = 128
_LARGEST_EMBEDDING = 2**23


def embedding(column: Column, width: int, name: str, **options: object) -> layers.Embedding:
    width = min(width, max(4, _LARGEST_EMBEDDING // first_size(column)))
    return layers.Embedding(column.size or 1, width, name=f"embedding_{name}", **options)


def first_size(column: Column) -> int:
    """Returns the size that widths follow from, so that a vocabulary that grows keeps its weights."""
    return column.first_size or column.size or 1


def _pooled(vectors: Tensor, mask: Tensor) -> Tensor:
    """Sums the vectors that are no padding, and divides by the root of their number."""
    weights = ops.expand_dims(ops.cast(mask, vectors.dtype), -1)
    return ops.sum(vectors * weights, axis=1) / ops.sqrt(ops.maximum(ops.sum(weights, axis=1), 1))


def _sequence(indices: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    vectors = embedding(column, 32, name)(indices)
    pairs = layers.Conv1D(32, 2, padding="causal", activation="relu", name=f"pairs_{name}")(vectors)
    last = mask - ops.pad(mask[:, 1:], ((0, 0), (0, 1)))
    return ops.concatenate([_pooled(vectors, mask), _pooled(pairs, mask), _pooled(vectors, last)], axis=-1)


def _text(indices: Tensor, column: Column, name: str, mask: Tensor) -> Tensor:
    vectors = layers.Dropout(0.2, noise_shape=(None, None, 1))(embedding(column, _TEXT_WIDTH, name)(indices))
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


TOWERS: dict[str, Callable[[Tensor, Column, str, Tensor], Tensor]] = {
    "text": _text,
    "sequence": _sequence,
    "image": _image,
}
