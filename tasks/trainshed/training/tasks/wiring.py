"""Connects a Keras model to the schema: which inputs it takes and in what form, and which output is which label's."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.settings import suggestion
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.training.interfaces import Tensor


def state_shapes_of(model: keras.Model) -> list[tuple[int, ...]]:
    """Returns the shape of each carried state tensor, for one row.

    A model's inputs after the first are its carried state, and its outputs after the first their next values.
    """
    return [tuple(tensor.shape[1:]) for tensor in (getattr(model, "inputs", None) or [])[1:]]


class Wiring:
    def __init__(self, model: keras.Model, schema: Schema) -> None:
        self._model, self._schema, by_name = model, schema, schema.model_takes == "dict"
        self.state_shapes = [] if by_name else state_shapes_of(model)
        self._names: Any = self._wanted_names() if by_name else next(iter(schema.input_keys))
        self.keys = {name: schema.input_keys[name] for name in tf.nest.flatten(self._names)}
        """The key in a batch of each input that the model takes."""

    def _wanted_names(self) -> Any:
        """Returns the inputs' names, in the structure in which the model takes them."""
        offered, tensors = self._schema.input_keys, getattr(self._model, "inputs", None)
        if not tensors:
            return {name: name for name in offered}
        structure = tensors[0] if isinstance(self._model, keras.Sequential) else self._model.input
        if isinstance(structure, dict):
            names: Any = {name: name for name in structure}
        elif len(tensors) == 1 and len(self._schema.inputs) == 1:
            names = self._schema.inputs[0].input_name()
        else:
            names = tf.nest.map_structure(lambda tensor: tensor.name, structure)
        for name in (name for name in tf.nest.flatten(names) if name not in offered):
            raise InputError(
                f"The model has the input '{name}', and the data has none of that name. {suggestion(name, offered)} "
                "Build the model on a dict with a keras.Input for each of spec.inputs."
            )
        return names

    @property
    def unused(self) -> list[str]:
        taken, fields = set(self.keys.values()), self._schema.inputs if self._schema.model_takes == "dict" else ()
        return [each.name for each in fields if taken.isdisjoint(map(each.key_of, ("", *each.extras)))]

    def inputs(self, batch: Mapping[str, Tensor]) -> Any:
        return tf.nest.map_structure(lambda name: batch[self.keys[name]], self._names)

    def __call__(
        self, batch: Mapping[str, Tensor], state: Sequence[Tensor] = (), **options: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Calls the model. Returns its output for each label, and its next state."""
        inputs, labels = self.inputs(batch), [label.name for label in self._schema.labels]
        outputs = self._model([inputs, *state] if state else inputs, **options)
        if self._schema.model_takes == "dict":
            return self._by_label(outputs, labels), []
        output, *next_state = tf.nest.flatten(outputs)
        if len(next_state) != len(self.state_shapes):
            raise InputError(
                f"The model takes {len(self.state_shapes)} state inputs and gives {len(next_state)} outputs after its "
                "first. Give the scores first, then one output for each state input."
            )
        return [output], next_state

    def _by_label(self, outputs: Any, labels: list[str]) -> list[Tensor]:
        if not isinstance(outputs, dict):
            outputs = tf.nest.flatten(outputs)
            names = list(getattr(self._model, "output_names", None) or ())
            if len(outputs) == len(labels) == 1 or sorted(names) == sorted(labels):
                outputs = dict(zip(names if len(labels) > 1 else labels, outputs, strict=True))
        # An order alone could silently cross two labels.
        if not isinstance(outputs, dict) or outputs.keys() != set(labels):
            given = f"the outputs {list(outputs)}" if isinstance(outputs, dict) else f"{len(outputs)} unnamed outputs"
            raise InputError(f"The model gives {given}, and the labels are {labels}. Return a dict by label name.")
        return [outputs[label] for label in labels]
