"""Runs a wired net's layers in order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras import ops

from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph.data_tops import Top
from trainshed.caffe.graph.wiring import Blob, Node, Weight, Wiring, values_read
from trainshed.models.caffe import activations, layers, losses, recurrent, spatial
from trainshed.models.caffe.axis_order import (
    Call,
    from_caffe,
    reshape,
    swap_time,
    to_caffe,
    weight_to_caffe,
    weight_to_keras,
)
from trainshed.training.interfaces import Tensor, Variable


def _reshaped(call: Call) -> list[Tensor]:
    return [call.as_top(call.x, call.shape)]


_LAYERS: dict[str, Callable[[Call], list[Tensor]]] = {
    "Convolution": spatial.convolution,
    "Deconvolution": spatial.convolution,
    "SPP": spatial.pyramid_pooling,
    "Crop": spatial.crop,
    "Pooling": spatial.pooling,
    "LRN": spatial.lrn,
    "InnerProduct": layers.inner_product,
    "Embed": recurrent.embed,
    "LSTM": recurrent.recurrent,
    "RNN": recurrent.recurrent,
    "ReLU": activations.relu,
    "PReLU": activations.prelu,
    "ELU": activations.elu,
    "Power": activations.power,
    "Exp": activations.exp,
    "Log": activations.log,
    "Threshold": activations.threshold,
    "AbsVal": lambda call: [ops.abs(call.x)],
    "BNLL": lambda call: [ops.softplus(call.x)],
    "Sigmoid": lambda call: [ops.sigmoid(call.x)],
    "TanH": lambda call: [ops.tanh(call.x)],
    "Softmax": layers.softmax,
    "Dropout": layers.dropout,
    "BatchNorm": layers.batch_norm,
    "Scale": layers.scale,
    "Bias": layers.bias,
    "MVN": layers.mvn,
    "Tile": layers.tile,
    "Reduction": layers.reduction,
    "ArgMax": layers.argmax,
    "DummyData": layers.dummy_data,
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
    "HingeLoss": losses.hinge_loss,
    "MultinomialLogisticLoss": losses.multinomial_logistic_loss,
    "ContrastiveLoss": losses.contrastive_loss,
}


def forward(
    wiring: Wiring,
    variables: Mapping[Weight, Variable],
    columns: Mapping[str, Tensor],
    seeds: Any,
    *,
    wanted: Sequence[Blob] | None = None,
    updates_statistics: bool = False,
    carried: dict[Node, list[Tensor]] | None = None,
) -> dict[Blob, Tensor]:
    """Runs the net and returns each blob's value.

    `columns` are already transformed, and images NHWC. With `wanted`, only the layers that lead to those blobs run.
    """
    given = ((top, blob) for top, blob in zip(wiring.tops, wiring.inputs, strict=True) if top.column in columns)
    values = {blob: _as_blob(top, columns[top.column], blob, wiring.data.batch_size) for top, blob in given}
    records = next(iter(columns.values()))
    for node in wiring.nodes if wanted is None else wiring.needed_for(wanted):
        bottoms = [values[blob] for blob in values_read(node.layer, node.bottoms)]
        if updates_statistics and not wiring.net.force_backward:
            bottoms = _cut_gradients(node, bottoms)
        seen_as = zip(node.weights, node.weight_shapes, strict=True)
        weights = [_view(variables[weight], weight, shape) for weight, shape in seen_as]
        tops = _LAYERS[node.layer.type](Call(node, bottoms, weights, seeds, updates_statistics, records, carried))
        values.update(zip(node.tops, tops, strict=True))
    return values


def _as_blob(top: Top, x: Tensor, blob: Blob, records: int) -> Tensor:
    shape = (records, *top.shape)
    if top.pixels:
        x = reshape(x, (records, x.shape[3], *x.shape[1:3]), shape)
    else:
        x = from_caffe(ops.reshape(ops.cast(x, "float32"), (-1, *top.shape)), shape)
    return from_caffe(swap_time(to_caffe(x, shape)), blob.shape) if top.time_first else x


def _cut_gradients(node: Node, bottoms: list[Tensor]) -> list[Tensor]:
    flows = node.layer.fields.propagate_down or [True] * len(bottoms)
    return [x if flow else ops.stop_gradient(x) for x, flow in zip(bottoms, flows, strict=False)]


def _view(variable: Variable, weight: Weight, shape: Shape) -> Tensor:
    return variable if shape == weight.shape else weight_to_keras(ops.reshape(weight_to_caffe(variable), shape))
