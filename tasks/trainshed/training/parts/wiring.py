"""Connects a Keras model to the schema: which inputs it takes and in what form, and which output is which label's."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.settings import suggestion
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.training.inspection import overrides
from trainshed.training.interfaces import Tensor


def state_shapes_of(model: keras.Model) -> list[tuple[int, ...]]:
    """Returns the shape of each carried state tensor, for one row.

    A model's inputs after the first are its carried state, and its outputs after the first their next values.
    """
    return [tuple(tensor.shape[1:]) for tensor in (getattr(model, "inputs", None) or [])[1:]]


class Wiring:
    def __init__(self, model: keras.Model, schema: Schema) -> None:
        self._model, self._schema, by_name = model, schema, schema.model_takes == "dict"
        self._has_own_loss = model.compiled or overrides(model, "compute_loss") or overrides(model, "train_step")
        self.state_shapes = [] if by_name else state_shapes_of(model)
        self._names: Any = self._wanted_names() if by_name else next(iter(schema.input_keys))
        offered = schema.input_keys
        self.keys = {name: offered[name] for name in tf.nest.flatten(self._names)}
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
        return [
            each.name for each in fields if not each.is_part and taken.isdisjoint(map(each.key_of, ("", *each.extras)))
        ]

    def inputs(self, batch: Mapping[str, Tensor]) -> Any:
        return tf.nest.map_structure(lambda name: batch[self.keys[name]], self._names)

    def predict(
        self, batch: Mapping[str, Tensor], state: Sequence[Tensor] = (), **options: bool
    ) -> tuple[Any, list[Tensor]]:
        """Calls the model. Returns its outputs in its own structure, and its next state."""
        inputs = self.inputs(batch)
        if not state:
            return self._model(inputs, **options), []
        output, *next_state = tf.nest.flatten(self._model([inputs, *state], **options))
        self._check_state(len(next_state))
        return output, next_state

    def _check_state(self, further_outputs: int) -> None:
        if further_outputs != len(self.state_shapes):
            raise InputError(
                f"The model takes {len(self.state_shapes)} state inputs and gives {further_outputs} outputs after its "
                "first. Give the scores first, then one output for each state input."
            )

    def output_names(self, prediction: Any) -> list[str]:
        """Returns the name of each output, in the order of `keras.tree.flatten`, or nothing if they have none."""
        if isinstance(prediction, dict):
            return list(keras.tree.flatten(type(prediction)({name: name for name in prediction})))
        return list(getattr(self._model, "output_names", None) or ())

    def places(self, prediction: Any) -> list[int]:
        """Returns the place of each label's output in `keras.tree.flatten(prediction)`."""
        labels, names = [label.name for label in self._schema.labels], self.output_names(prediction)
        count = len(keras.tree.flatten(prediction))
        by_name = self._schema.model_takes == "dict"
        if set(labels) <= set(names) and (count == len(labels) or self._has_own_loss):
            return [names.index(label) for label in labels]
        # Only a loss of the model's own can give further outputs a use.
        if len(labels) == 1 and (self._has_own_loss or (count == 1 and not (by_name and isinstance(prediction, dict)))):
            return [0]
        if not by_name:
            self._check_state(count - 1)
        # An order alone could silently cross two labels.
        given = f"the outputs {list(prediction)}" if isinstance(prediction, dict) else f"{count} unnamed outputs"
        raise InputError(f"The model gives {given}, and the labels are {labels}. Return a dict by label name.")

    def by_label(self, prediction: Any) -> list[Tensor]:
        outputs = keras.tree.flatten(prediction)
        return [outputs[place] for place in self.places(prediction)]
