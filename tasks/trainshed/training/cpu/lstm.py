"""Trains Keras's LSTM layers faster on the CPU. The model stays a stock one, and on a GPU it uses cuDNN.

Keras multiplies six thin matrices at each time step. Only two of those products depend on the step before, so the
other four are taken once, for the whole sequence.
"""

from functools import partial
from typing import Any

import keras
import tensorflow as tf

from trainshed.training.devices import on_gpu
from trainshed.training.interfaces import Tensor


def speed_up_lstms(model: keras.Model) -> None:
    if on_gpu():
        return
    for layer in model._flatten_layers():
        if type(layer) is keras.layers.LSTM and _is_plain(layer):
            layer.inner_loop = partial(_inner_loop, layer)


def _is_plain(layer: keras.layers.LSTM) -> bool:
    usual = (layer.activation, layer.recurrent_activation) == (keras.activations.tanh, keras.activations.sigmoid)
    special = layer.dropout or layer.recurrent_dropout or layer.go_backwards
    return bool(usual and layer.use_bias and layer.compute_dtype == "float32" and not special)


def _inner_loop(
    layer: keras.layers.LSTM, sequences: Tensor, initial_state: list[Tensor], mask: Any, training: bool = False
) -> Any:
    if not training or any(part is not None for part in tf.nest.flatten(mask)):
        return keras.layers.LSTM.inner_loop(layer, sequences, initial_state, mask, training)
    cell, by_time = layer.cell, tf.transpose(sequences, (1, 0, 2))
    projected = tf.tensordot(by_time, cell.kernel, 1) + cell.bias
    outputs, last_cell = tf.custom_gradient(_recur)(projected, tf.identity(cell.recurrent_kernel), *initial_state)
    return outputs[-1], tf.transpose(outputs, (1, 0, 2)), [outputs[-1], last_cell]


def _recur(projected: Tensor, kernel: Tensor, first_output: Tensor, first_cell: Tensor) -> Any:
    """Runs the LSTM's recurrence, and returns its outputs and gradient function for `tf.custom_gradient`.

    Time is the first axis. The gates are in Keras's order: input, forget, candidate, output.
    """

    def forward(before: tuple[Tensor, ...], own: Tensor) -> tuple[Tensor, ...]:
        raw = tf.split(own + before[0] @ kernel, 4, axis=1)
        gates = tf.sigmoid(raw[0]), tf.sigmoid(raw[1]), tf.tanh(raw[2]), tf.sigmoid(raw[3])
        cell = gates[1] * before[1] + gates[0] * gates[2]
        return gates[3] * tf.tanh(cell), cell, *gates

    start = (first_output, *[first_cell] * 5)
    outputs, cells, input_gate, forget_gate, candidate, output_gate = tf.scan(
        forward, projected, start, parallel_iterations=1
    )

    def gradients(of_outputs: Tensor, of_last_cell: Tensor) -> tuple[Tensor, ...]:
        tanh_cells, transposed = tf.tanh(cells), tf.transpose(kernel)
        slopes = [
            candidate * input_gate * (1 - input_gate),
            _delayed(cells, first_cell) * forget_gate * (1 - forget_gate),
            input_gate * (1 - candidate * candidate),
            tanh_cells * output_gate * (1 - output_gate),
        ]

        def backward(after: tuple[Tensor, ...], own: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            of_output = own[0] + after[0]
            of_cell = after[1] + of_output * own[1]
            of_raw = tf.concat([of_cell, of_cell, of_cell, of_output], 1) * own[2]
            return of_raw @ transposed, of_cell * own[3], of_raw

        by_step = (of_outputs, output_gate * (1 - tanh_cells * tanh_cells), tf.concat(slopes, 2), forget_gate)
        end = (tf.zeros_like(of_last_cell), of_last_cell, tf.zeros_like(projected[0]))
        of_output, of_cell, of_raw = tf.scan(backward, by_step, end, parallel_iterations=1, reverse=True)
        earlier = tf.reshape(_delayed(outputs, first_output), (-1, kernel.shape[0]))
        of_kernel = tf.matmul(earlier, tf.reshape(of_raw, (-1, kernel.shape[1])), transpose_a=True)
        return of_raw, of_kernel, of_output[0], of_cell[0]

    return (outputs, cells[-1]), gradients


def _delayed(sequence: Tensor, first: Tensor) -> Tensor:
    return tf.concat([first[None], sequence[:-1]], 0)
