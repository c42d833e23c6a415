"""Recurrent language models over words."""

from collections.abc import Callable

import keras
from keras import layers

from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.spec import DataSpec

_CELLS = {"tanh": layers.SimpleRNN, "gru": layers.GRU, "lstm": layers.LSTM}
_STATE_RESET_RATE = 0.1


def token_input(spec: DataSpec, model: str) -> keras.KerasTensor:
    if not spec.vocabulary:
        found, other = ("images", "lenet") if spec.input.type == "image" else ("a table", "null")
        raise InputError(f"The model '{model}' takes text, and the data is {found}. Set model.builder to {other}.")
    return keras.Input((None,), dtype="int32", name="tokens")


def word_lstm(
    spec: DataSpec, units: int = 200, depth: int = 2, dropout: float = 0.0, init_scale: float = 0.1
) -> keras.Model:
    """Builds an LSTM language model. The defaults are the small model of Zaremba, Sutskever and Vinyals (2014)."""

    def uniform() -> keras.Initializer:
        return keras.initializers.RandomUniform(-init_scale, init_scale)

    options = {"unit_forget_bias": False}
    return _stacked(spec, "word_lstm", "lstm", units, depth, dropout, uniform, True, options)


def word_rnn(spec: DataSpec, cell: str = "tanh", units: int = 100, depth: int = 1, dropout: float = 0.0) -> keras.Model:
    """Builds a language model with `tanh`, `gru` or `lstm` cells. The plain `tanh` network has no biases."""
    if cell not in _CELLS:
        raise InputError(f"model.args.cell '{cell}' is unknown. {suggestion(cell, _CELLS)}")

    def uniform() -> keras.Initializer:
        return keras.initializers.RandomUniform(-(units**-0.5), units**-0.5)

    return _stacked(spec, "word_rnn", cell, units, depth, dropout, uniform, cell != "tanh", {})


def _stacked(
    spec: DataSpec,
    name: str,
    cell: str,
    units: int,
    depth: int,
    dropout: float,
    initializer: Callable[[], keras.Initializer],
    use_bias: bool,
    options: dict[str, bool],
) -> keras.Model:
    """Builds an embedding, `depth` recurrent layers that carry their state, and an output layer.

    Dropout lies between the layers and never inside them, which keeps GRUs and LSTMs eligible for cuDNN.
    """

    def dropped(tensor: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Dropout(dropout)(tensor) if dropout else tensor

    tokens = token_input(spec, name)
    features = layers.Embedding(spec.num_classes, units, embeddings_initializer=initializer(), name="embedding")(tokens)
    state, next_state = [], []
    for number in range(1, depth + 1):
        carried = [keras.Input((units,), name=f"state_{part}{number}") for part in ("hc" if cell == "lstm" else "h")]
        recurrent = _CELLS[cell](
            units,
            return_sequences=True,
            return_state=True,
            kernel_initializer=initializer(),
            recurrent_initializer=initializer(),
            use_bias=use_bias,
            name=f"{cell}{number}",
            **options,
        )
        initial = carried if use_bias else [_sometimes_zero(part) for part in carried]
        features, *after = recurrent(dropped(features), initial_state=initial)
        state += carried
        next_state += after
    words = layers.Dense(spec.num_classes, kernel_initializer=initializer(), use_bias=use_bias, name="words")
    return keras.Model([tokens, *state], [words(dropped(features)), *next_state], name=name)


def _sometimes_zero(state: keras.KerasTensor) -> keras.KerasTensor:
    """Resets the state of a random share of the rows to zeros while training.

    Without biases, every state has a mirror image that predicts the opposite, and a row can stay in it for good.
    Scoring and sampling start from zeros, so training has to learn the way from there to the right one of the two.
    """
    return layers.Dropout(_STATE_RESET_RATE, noise_shape=(None, 1))(state)
