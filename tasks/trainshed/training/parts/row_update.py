"""`train.embedding_update: rows`: an embedding is updated only in the rows that a step has used."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop

from trainshed.errors import InputError
from trainshed.training.distributed.sparse_rows import merged
from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Tensor, Variable

_KEY = "train.embedding_update: rows"
_NEED_ALL_ROWS = ("amsgrad", "centered", "use_ema", "global_clipnorm", "gradient_accumulation_steps")


def embeddings_of(model: keras.Model) -> list[keras.layers.Embedding]:
    """Returns the embeddings that can be updated by rows."""
    layers = [each for each in all_layers(model) if type(each) is keras.layers.Embedding and not each.lora_enabled]
    if not (layers := [layer for layer in layers if layer.trainable]):
        raise InputError(f"{_KEY} needs a trainable keras.layers.Embedding, and the model has none. Remove the key.")
    return layers


def read_by_row(layer: keras.layers.Embedding) -> Variable:
    """Has a layer read rows of its table, which it returns. Keras's lookup would copy the whole table."""
    layer.call = partial(_look_up, layer)
    return layer.embeddings


def _look_up(layer: keras.layers.Embedding, inputs: Tensor) -> Tensor:
    ids = inputs if inputs.dtype in (tf.int32, tf.int64) else tf.cast(inputs, tf.int32)
    rows = tf.gather(layer.embeddings.value, tf.where(ids < 0, ids + layer.input_dim, ids))
    return tf.cast(rows, layer.compute_dtype)


class RowWise(Optimizer):
    """Applies another optimizer's rule to the used rows. The others' weights and moments stay as they are."""

    def __init__(self, like: Optimizer) -> None:
        if type(like) not in (SGD, Adam, AdamW, Adagrad, RMSprop):
            raise InputError(f"{_KEY} takes sgd, adam, adamw, adagrad or rmsprop, not {type(like).__name__}.")
        config = like.get_config()
        if keys := [key for key in _NEED_ALL_ROWS if config.get(key)]:
            raise InputError(f"{_KEY} cannot honour the optimizer's '{keys[0]}'. Remove one of the two.")
        rate = config["learning_rate"]
        rate = keras.optimizers.schedules.deserialize(rate) if isinstance(rate, dict) else rate
        super().__init__(rate, clipnorm=like.clipnorm, clipvalue=like.clipvalue, name=like.name)
        self._kind, self._config, self._decays = type(like), config, like._use_weight_decay

    def build(self, variables: list[Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        config = self._config
        names = {SGD: [], Adagrad: ["squares"], RMSprop: ["squares"]}.get(self._kind, ["momentum", "squares"])
        names += ["momentum"] if config.get("momentum") else []
        start = keras.initializers.Constant(config.get("initial_accumulator_value", 0.0))
        self._slots = [
            [self.add_variable(variable.shape, start, variable.dtype, name=name) for name in names]
            for variable in variables
        ]
        self._names, self.tables = names, list(variables)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if not isinstance(gradient, tf.IndexedSlices):
            raise InputError(
                f"{_KEY}: '{self.tables[index].path}' is also used whole, as by a regularizer or tied weights. "
                "Remove that, or the key."
            )
        rows, rate = merged(gradient), tf.cast(learning_rate, variable.dtype)
        slots = {name: slot.value for name, slot in zip(self._names, self._slots[index], strict=True)}
        state = {name: tf.gather(slot, rows.indices) for name, slot in slots.items()}
        change = self._change(rows.values, state, rate)
        if (decay := self._config["weight_decay"]) and self._decays(self.tables[index]):
            change += tf.gather(variable, rows.indices) * decay * rate
        for name, slot in slots.items():
            slot.scatter_update(tf.IndexedSlices(state[name], rows.indices))
        variable.scatter_sub(tf.IndexedSlices(change, rows.indices))

    def _change(self, gradient: Tensor, state: dict[str, Any], rate: Tensor) -> Tensor:
        """Returns what is taken from the weights, and brings `state` up to date."""
        config, squares = self._config, tf.square(gradient)
        if self._kind in (Adam, AdamW):
            first, second, step = config["beta_1"], config["beta_2"], tf.cast(self.iterations + 1, gradient.dtype)
            state["momentum"] += (gradient - state["momentum"]) * (1 - first)
            state["squares"] += (squares - state["squares"]) * (1 - second)
            rate *= tf.sqrt(1 - second**step) / (1 - first**step)
            return rate * state["momentum"] / (tf.sqrt(state["squares"]) + config["epsilon"])
        change = rate * gradient
        if self._kind is not SGD:
            kept, added = (config["rho"], 1 - config["rho"]) if self._kind is RMSprop else (1, 1)
            state["squares"] = kept * state["squares"] + added * squares
            change /= tf.sqrt(state["squares"] + config["epsilon"])
        if "momentum" not in state:
            return change
        state["momentum"] = config["momentum"] * state["momentum"] + change
        return config["momentum"] * state["momentum"] + change if config.get("nesterov") else state["momentum"]
