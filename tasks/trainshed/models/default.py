"""The model that a recipe without `model.builder` gets, built from the types of its columns."""

from collections.abc import Sequence

import keras
from keras import layers

from trainshed.data.labels.registry import label_kind
from trainshed.models.default_inputs import Inputs
from trainshed.models.language import word_lstm
from trainshed.models.table_ensemble import in_own_units, table_ensemble
from trainshed.spec import DataSpec
from trainshed.training.named_inputs import model_with_named_inputs


def build(
    spec: DataSpec, units: int | Sequence[int] | None = None, dropout: float | None = None, members: int = 8
) -> keras.Model:
    """Builds an ensemble if there are numbers, categories or dates, and one plain network for the rest."""
    widths = [units] if isinstance(units, int) else units
    if spec.vocabulary or all(Inputs.has_tower(spec, name) for name in spec.inputs):
        return plain(spec, (256,) if widths is None else widths, 0.3 if dropout is None else dropout)
    return table_ensemble(spec, (128, 128) if widths is None else widths, 0.1 if dropout is None else dropout, members)


def plain(spec: DataSpec, units: int | Sequence[int] = (256,), dropout: float = 0.3) -> keras.Model:
    """Builds one network over all inputs. Runs of `model.version: 1` resume with it, so its layers must stay."""
    if spec.vocabulary:
        return word_lstm(spec)
    inputs = Inputs(spec)
    blocks = [inputs.vector(name) for name, column in inputs.columns.items() if column.type != "mask"]
    joined = layers.Concatenate(name="inputs_joined")(blocks) if len(blocks) > 1 else blocks[0]
    hidden = joined = layers.Dropout(dropout)(joined)
    for number, width in enumerate([units] if isinstance(units, int) else units, start=1):
        hidden = layers.Dropout(dropout)(layers.Dense(width, activation="relu", name=f"hidden{number}")(hidden))
    # The heads also see the inputs themselves, so what is linear in them is learnt at once.
    both = layers.Concatenate(name="head_inputs")([joined, hidden])
    outputs = {}
    for name, label in spec.targets.items():
        head = layers.Dense(label.size, label_kind(label).activation, dtype="float32", name=inputs.names[name])
        outputs[name] = in_own_units(head(both), label, f"units_{inputs.names[name]}")
    return model_with_named_inputs(inputs.layers, outputs, "default")


def generator(spec: DataSpec) -> keras.Model:
    """Builds nothing around the pretrained generator that a label `text` names."""
    return spec.encoder(spec.target_names[0])
