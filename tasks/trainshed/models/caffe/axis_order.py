"""Converts between Caffe's order of axes and ours.

TensorFlow on a CPU convolves only channels-last, so blobs with four axes are held as NHWC, and all others as Caffe
holds them. The first axis always has a dynamic size. Weights are held as Keras does: space, inputs, outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph.wiring import Node
from trainshed.training.interfaces import Tensor


@dataclass(frozen=True)
class Call:
    """The inputs, weights and settings of one call of a layer.

    The bottoms (Caffe's word for inputs) are TensorFlow's tensors in training, and Keras's symbolic ones while the
    published model is built.
    """

    node: Node
    bottoms: Sequence[Tensor]
    weights: Sequence[Tensor]
    seeds: Any
    updates_statistics: bool

    @property
    def x(self) -> Tensor:
        return self.bottoms[0]

    @property
    def shape(self) -> Shape:
        return self.node.bottoms[0].shape

    @property
    def shapes(self) -> list[Shape]:
        return [blob.shape for blob in self.node.bottoms]

    @property
    def top_shape(self) -> Shape:
        return self.node.tops[0].shape

    @property
    def settings(self) -> Any:
        return self.node.layer.settings

    @property
    def symbolic(self) -> bool:
        return bool(keras.backend.is_keras_tensor(self.x))


def held_axis(shape: Shape, axis: int) -> int:
    """Returns the position of Caffe's `axis` of a blob in our layout."""
    return (0, 3, 1, 2)[axis] if len(shape) == 4 else axis


def to_caffe(x: Tensor, shape: Shape) -> Tensor:
    return ops.transpose(x, (0, 3, 1, 2)) if len(shape) == 4 else x


def from_caffe(x: Tensor, shape: Shape) -> Tensor:
    return ops.transpose(x, (0, 2, 3, 1)) if len(shape) == 4 else x


def reshape(x: Tensor, old: Shape, new: Shape) -> Tensor:
    """Reshapes in Caffe's order of axes. The input and the result are in our layout."""
    if old == new:
        return x
    return from_caffe(ops.reshape(to_caffe(x, old), (-1, *new[1:]) if new else ()), new)


def weight_to_keras(weight: Tensor) -> Tensor:
    rank = len(weight.shape)
    return ops.transpose(weight, (*range(2, rank), 1, 0)) if rank > 1 else weight


def weight_to_caffe(weight: Tensor) -> Tensor:
    rank = len(weight.shape)
    return ops.transpose(weight, (rank - 1, rank - 2, *range(rank - 2))) if rank > 1 else weight


def stock(layer: Any, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Applies a Keras layer that holds a copy of `weights`, so that the published model needs no code of ours."""
    y = layer(x)
    layer.set_weights([ops.convert_to_numpy(weight) for weight in weights])
    return y
