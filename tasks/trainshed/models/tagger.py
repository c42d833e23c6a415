"""The default model for a label `tags`: a pretrained encoder, or dilated convolutions over words and their spelling."""

from dataclasses import replace

import keras
from keras import layers, ops

from trainshed.models.default_inputs import Inputs
from trainshed.models.towers import embedding
from trainshed.spec import DataSpec
from trainshed.training.interfaces import Tensor
from trainshed.training.named_inputs import model_with_named_inputs

_DILATIONS = (1, 2, 4, 1)
_WIDTH_OF_A_TRAIT = 24


def _from_scratch(inputs: Inputs, words: str, units: int, dropout: float) -> Tensor:
    def embedded(name: str, width: int) -> Tensor:
        # A whole vector is dropped, so that the model learns to do without one that it has not met.
        vectors = embedding(inputs.columns[name], width, inputs.names[name])(inputs.tensors[name])
        return layers.Dropout(dropout / 2, noise_shape=(None, None, 1))(vectors)

    traits = [name for name in inputs.columns if name.startswith(f"{words}:") and inputs.columns[name].size]
    vectors = layers.Concatenate()([embedded(words, units), *(embedded(name, _WIDTH_OF_A_TRAIT) for name in traits)])
    hidden = layers.Dense(units, name="word_vectors")(vectors)
    present = ops.expand_dims(ops.cast(inputs.tensors[f"{words}:mask"], hidden.dtype), -1)
    for number, dilation in enumerate(_DILATIONS, start=1):
        normed = layers.Dropout(dropout)(layers.LayerNormalization(name=f"norm{number}")(hidden)) * present
        # One dense layer over the neighbours is a dilated convolution, and faster than Keras's on a CPU.
        padded = ops.pad(normed, ((0, 0), (dilation, dilation), (0, 0)))
        around = ops.concatenate([padded[:, : -2 * dilation], normed, padded[:, 2 * dilation :]], axis=-1)
        nearby = layers.Dense(units, "relu", name=f"nearby{number}")(around)
        sentence = layers.Dense(units, name=f"sentence{number}")(ops.max(nearby * present, axis=1, keepdims=True))
        hidden = ops.add(hidden + nearby, sentence * 0.25)
    return layers.LayerNormalization(name="norm")(hidden)


def build(spec: DataSpec, units: int = 128, dropout: float | None = None) -> keras.Model:
    """Builds a tagger for rows of any length, whose answers do not depend on their padding."""
    words = next(name.removesuffix(":start") for name, column in spec.extras.items() if column.type == "start")
    own = {
        name: replace(e, shape=(None,))
        for name, e in {**spec.columns, **spec.extras}.items()
        if words in (name, name.rpartition(":")[0])
    }
    extras = {name: own.get(name, column) for name, column in spec.extras.items() if column.type != "start"}
    inputs = Inputs(spec := replace(spec, columns={**spec.columns, words: own[words]}, extras=extras))
    dropout = (0.1 if words in spec.encoders else 0.3) if dropout is None else dropout
    if words in spec.encoders:
        hidden = spec.encoder(words, pooled=False)(inputs.tensors[words])
    else:
        hidden = _from_scratch(inputs, words, units, dropout)
    if others := [
        inputs.vector(name) for name, each in inputs.columns.items() if name not in own and each.type != "mask"
    ]:
        context = layers.Dense(hidden.shape[-1], name="other_inputs")(layers.Concatenate()(others))
        hidden = ops.add(hidden, ops.expand_dims(context, 1))
    scores = layers.Dense(spec.num_classes, dtype="float32", name="tag_scores")(layers.Dropout(dropout)(hidden))
    model = model_with_named_inputs(inputs.layers, scores, "tagger")
    # XLA would compile it anew for each length.
    model.supports_jit = False
    return model
