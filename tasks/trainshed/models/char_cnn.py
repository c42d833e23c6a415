"""The language model of Baidu's all-reduce benchmark, which reads each word's characters."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.models.language import token_input
from trainshed.spec import DataSpec

_WORD_START, _WORD_END, _FIRST_BYTE = 1, 2, 4


def spellings(vocabulary: Sequence[str], length: int) -> NDArray[Any]:
    """Returns each word's UTF-8 bytes between a start and an end mark, cut or padded with zeros to `length`."""
    cut = np.array([word.encode()[: length - 2] for word in vocabulary], f"S{length - 2}")
    letters = cut.view(np.uint8).reshape(len(cut), -1)
    table = np.zeros((len(cut), length), np.float16)
    table[:, 0], table[:, 1:-1] = _WORD_START, np.where(letters, letters + np.float16(_FIRST_BYTE), 0)
    table[np.arange(len(cut)), np.count_nonzero(letters, axis=1) + 1] = _WORD_END
    return table


def char_cnn_gru(
    spec: DataSpec,
    max_word_length: int = 40,
    embedding_size: int = 15,
    convolution_sizes: Sequence[int] = (256, 512, 768, 768, 768, 512, 256),
    feedforward_sizes: Sequence[int] = (1024, 1024),
    recurrent_sizes: Sequence[int] = (2048, 2048, 2048),
) -> keras.Model:
    """Builds a GRU language model over character convolutions.

    The n-th convolution is n characters wide. As in the original, no state is carried between batches.
    """
    tokens = token_input(spec, "char_cnn_gru")
    if not convolution_sizes or max_word_length < max(3, len(convolution_sizes)):
        raise InputError(
            f"char_cnn_gru has {len(convolution_sizes)} convolutions for words of {max_word_length} characters. "
            "Give at least one, and a max_word_length of at least 3 and at least their number."
        )
    # A frozen embedding is the stock layer that looks rows up; float16 holds these small numbers exactly.
    table = spellings(spec.vocabulary or (), max_word_length)
    spell = layers.Embedding(*table.shape, weights=table, trainable=False, dtype="float16", name="spelling")
    letters = layers.Embedding(_FIRST_BYTE + 256, embedding_size, name="letters")(
        keras.ops.cast(spell(tokens), "int32")
    )
    peaks = [
        keras.ops.max(layers.Conv2D(filters, (1, width), name=f"convolution{width}")(letters), axis=2)
        for width, filters in enumerate(convolution_sizes, start=1)
    ]
    features = layers.Activation("tanh", name="word_features")(keras.ops.concatenate(peaks, axis=-1))
    for number, units in enumerate(feedforward_sizes, start=1):
        features = layers.Dense(units, activation="tanh", name=f"feedforward{number}")(features)
    for number, units in enumerate(recurrent_sizes, start=1):
        features = layers.GRU(units, return_sequences=True, name=f"gru{number}")(features)
    # A row for each word, so that a sampled softmax sends only the rows that it used.
    words = layers.EinsumDense("btd,vd->btv", (None, spec.num_classes), bias_axes="v", name="words")
    logits = words(features)
    # The bias starts at Zipf's law. From a uniform one, the tanh layers saturate to act as the bias, and
    # the model stays at a unigram's score.
    words.bias.assign(-np.log(np.arange(spec.num_classes) + 2.0))
    return keras.Model(tokens, logits, name="char_cnn_gru")
