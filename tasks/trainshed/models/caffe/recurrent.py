"""Embed, LSTM and RNN. Time is unrolled, as in Caffe: Keras's own layers cannot start anew within a sequence."""

from math import prod

import keras
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats.layer_types import RECURRENT_STATES
from trainshed.caffe.graph.sequences import exposed_states, has_static_input
from trainshed.models.caffe.axis_order import Call, dense, from_caffe, reshape, stock, to_caffe
from trainshed.training.interfaces import Tensor


def embed(call: Call) -> list[Tensor]:
    """Looks up embeddings. Padding gives zeros, where Caffe would read whatever lies before its weights."""
    indices, table = ops.cast(to_caffe(call.x, call.shape), "int32"), ops.transpose(call.weights[0])
    present = ops.maximum(indices, 0)
    rows = stock(keras.layers.Embedding(*table.shape), present, [table]) if call.symbolic else tf.gather(table, present)
    rows *= ops.expand_dims(ops.cast(indices >= 0, "float32"), -1)
    for bias in call.weights[1:]:
        rows += ops.convert_to_numpy(bias) if call.symbolic else bias
    return [from_caffe(rows, call.top_shape)]


def _projected(call: Call) -> list[Tensor]:
    """Returns what the inputs add to the gates at each time step."""
    (steps, records), width = call.shape[:2], call.weights[0].shape[1]
    rows = dense(call, *call.weights[:2])(reshape(call.x, call.shape, (steps * records, prod(call.shape[2:]))))
    by_time = ops.reshape(rows, (steps, -1, width))
    if has_static_input(call.node.layer):
        static = reshape(call.bottoms[2], call.shapes[2], (records, prod(call.shapes[2][1:])))
        by_time += ops.expand_dims(dense(call, call.weights[2])(static), 0)
    return list(ops.unstack(by_time, steps))


def _first_state(call: Call, like: Tensor) -> list[Tensor]:
    if exposed := exposed_states(call.node.layer):
        return [ops.stop_gradient(each[0]) for each in call.bottoms[-exposed:]]
    zeros = [ops.zeros_like(like[:, : call.settings.num_output])] * RECURRENT_STATES[call.node.layer.type]
    return (call.carried or {}).get(call.node, zeros)


def recurrent(call: Call) -> list[Tensor]:
    given, outputs = _projected(call), []
    kernel, *of_output = call.weights[2 + has_static_input(call.node.layer) :]
    state, recur = _first_state(call, given[0]), dense(call, kernel)
    markers = ops.unstack(ops.expand_dims(ops.stop_gradient(call.bottoms[1]), -1), len(given))
    for own, goes_on in zip(given, markers, strict=True):
        gates = own + recur(state[0] * goes_on)
        if call.node.layer.type == "RNN":
            state = [ops.tanh(gates)]
        else:
            entering, forgetting, leaving, candidate = ops.split(gates, 4, 1)
            cell = goes_on * ops.sigmoid(forgetting) * state[1] + ops.sigmoid(entering) * ops.tanh(candidate)
            state = [ops.sigmoid(leaving) * ops.tanh(cell), cell]
        outputs.append(state[0])
    if call.carried and call.node in call.carried:
        call.carried[call.node] = state
    rows = ops.concatenate(outputs, 0)
    rows = ops.tanh(dense(call, *of_output)(rows)) if of_output else rows
    # Caffe passes no gradient through the exposed state.
    exposed = [ops.expand_dims(ops.stop_gradient(each), 0) for each in state[: exposed_states(call.node.layer)]]
    return [call.as_top(rows, (prod(call.shape[:2]), call.settings.num_output)), *exposed]
