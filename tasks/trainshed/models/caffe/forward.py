"""Runs a wired net's layers in order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras import ops

from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph.wiring import Blob, Node, Weight, Wiring
from trainshed.models.caffe import layers, losses, spatial
from trainshed.models.caffe.axis_order import Call, reshape, weight_to_caffe, weight_to_keras
from trainshed.training.interfaces import Tensor, Variable


def _reshaped(call: Call) -> list[Tensor]:
    return [reshape(call.x, call.shape, call.top_shape)]


_LAYERS: dict[str, Callable[[Call], list[Tensor]]] = {
    "Convolution": spatial.convolution,
    "Pooling": spatial.pooling,
    "LRN": spatial.lrn,
    "InnerProduct": layers.inner_product,
    "ReLU": layers.relu,
    "Sigmoid": lambda call: [ops.sigmoid(call.x)],
    "TanH": lambda call: [ops.tanh(call.x)],
    "Softmax": layers.softmax,
    "Dropout": layers.dropout,
    "BatchNorm": layers.batch_norm,
    "Scale": layers.scale,
    "Concat": layers.concat,
    "Slice": layers.slice_,
    "Split": lambda call: [call.x] * len(call.node.tops),
    "Eltwise": layers.eltwise,
    "Flatten": _reshaped,
    "Reshape": _reshaped,
    "Silence": lambda call: [],
    "Accuracy": losses.accuracy,
    "SoftmaxWithLoss": losses.softmax_loss,
    "EuclideanLoss": losses.euclidean_loss,
    "SigmoidCrossEntropyLoss": losses.sigmoid_cross_entropy_loss,
    "ContrastiveLoss": losses.contrastive_loss,
}


def forward(
    wiring: Wiring,
    variables: Mapping[Weight, Variable],
    image: Tensor,
    label: Tensor | None,
    seeds: Any,
    *,
    wanted: Sequence[Blob] | None = None,
    updates_statistics: bool = False,
) -> dict[Blob, Tensor]:
    """Runs the net and returns each blob's value.

    `image` is NHWC and already transformed. With `wanted`, only the layers that lead to those blobs run.
    """
    height, width, channels = image.shape[1:]
    rows = wiring.data.batch_size
    values = {wiring.inputs[0]: reshape(image, (rows, channels, height, width), wiring.inputs[0].shape)}
    if label is not None and len(wiring.inputs) > 1:
        values[wiring.inputs[1]] = reshape(ops.cast(label, "float32"), (rows,), wiring.inputs[1].shape)
    for node in wiring.nodes if wanted is None else wiring.needed_for(wanted):
        bottoms = [values[blob] for blob in node.bottoms]
        if updates_statistics and not wiring.net.force_backward:
            bottoms = _cut_gradients(node, bottoms)
        seen_as = zip(node.weights, node.weight_shapes, strict=True)
        weights = [_view(variables[weight], weight, shape) for weight, shape in seen_as]
        tops = _LAYERS[node.layer.type](Call(node, bottoms, weights, seeds, updates_statistics))
        values.update(zip(node.tops, tops, strict=True))
    return values


def _cut_gradients(node: Node, bottoms: list[Tensor]) -> list[Tensor]:
    flows = node.layer.fields.propagate_down or [True] * len(bottoms)
    return [x if flow else ops.stop_gradient(x) for x, flow in zip(bottoms, flows, strict=True)]


def _view(variable: Variable, weight: Weight, shape: Shape) -> Tensor:
    return variable if shape == weight.shape else weight_to_keras(ops.reshape(weight_to_caffe(variable), shape))
