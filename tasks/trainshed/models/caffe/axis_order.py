"""Converts between Caffe's order of axes and ours.

TensorFlow on a CPU convolves only channels-last, so blobs with four axes are held as NHWC, and all others as Caffe
holds them. The records' axis has a dynamic size. Weights are held as Keras does: space, inputs, outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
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
    records: Tensor = None
    """Any tensor with a row for each record, for a layer without bottoms."""
    carried: dict[Node, list[Tensor]] | None = None
    """The state in which each recurrent layer ended the batch before. The layer puts its new state here."""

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

    def as_top(self, x: Tensor, shape: Shape) -> Tensor:
        """Reshapes a tensor of that shape to the first top's."""
        return reshape(x, shape, self.top_shape, self.node.tops[0].time_first)

    def spread(self, weight: Tensor, axis: int) -> Tensor:
        """Returns a weight in a form that broadcasts over the first bottom, from that axis on."""
        sizes = tuple((in_order := weight_to_caffe(weight)).shape)
        shape = (*[1] * axis, *sizes, *[1] * (len(self.shape) - axis - len(sizes)))
        term = from_caffe(ops.reshape(in_order, shape), shape)
        return ops.convert_to_numpy(term) if self.symbolic else term

    @property
    def settings(self) -> Any:
        return self.node.layer.settings

    @property
    def symbolic(self) -> bool:
        return bool(keras.backend.is_keras_tensor((*self.bottoms, self.records)[0]))


def held_axis(shape: Shape, axis: int) -> int:
    """Returns the position of Caffe's `axis` of a blob in our layout."""
    return (0, 3, 1, 2)[axis] if len(shape) == 4 else axis


def to_caffe(x: Tensor, shape: Shape) -> Tensor:
    return ops.transpose(x, (0, 3, 1, 2)) if len(shape) == 4 else x


def from_caffe(x: Tensor, shape: Shape) -> Tensor:
    return ops.transpose(x, (0, 2, 3, 1)) if len(shape) == 4 else x


def reshape(x: Tensor, old: Shape, new: Shape, time_first: bool = False) -> Tensor:
    """Reshapes in Caffe's order of axes. The input and the result are in our layout."""
    if old == new:
        return x
    sizes = [-1 if axis == time_first else size for axis, size in enumerate(new)]
    return from_caffe(ops.reshape(to_caffe(x, old), tuple(sizes)), new)


def swap_time(x: Tensor) -> Tensor:
    """Exchanges the first two axes."""
    return ops.transpose(x, (1, 0, *range(2, len(x.shape))))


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


def dense(call: Call, kernel: Tensor, *bias: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns the product with a matrix, as a function that may be applied many times."""
    if not call.symbolic:
        kernel = ops.convert_to_tensor(kernel)
        return lambda x: tf.nn.bias_add(tf.matmul(x, kernel), bias[0]) if bias else tf.matmul(x, kernel)
    layer = keras.layers.Dense(kernel.shape[1], use_bias=bool(bias), kernel_initializer="zeros")
    layer.build((None, kernel.shape[0]))
    layer.set_weights([ops.convert_to_numpy(weight) for weight in (kernel, *bias)])
    return lambda x: layer(x)
