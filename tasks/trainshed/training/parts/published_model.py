"""Builds the model that users get: the trained network, between stock layers for the transforms and a label's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from trainshed.data.shards.schema import Schema
from trainshed.training.interfaces import Batch, Feed, Tensor
from trainshed.training.named_inputs import model_with_named_inputs
from trainshed.training.parts.ensemble import ensemble_of
from trainshed.training.parts.preprocessing import Preprocessing
from trainshed.training.parts.wiring import Wiring

PUBLISHED = "published"


@dataclass(frozen=True)
class Published:
    network: keras.Model
    wiring: Wiring
    feed: Preprocessing
    schema: Schema
    scores_labels: Callable[[], bool]
    """If not, as with an autoencoder, the outputs stay as they are."""
    open_keys: Sequence[str] = ()
    """The inputs that may have any length."""

    def model(self) -> keras.Model:
        wiring, schema = self.wiring, self.schema
        layers = {key: self.feed.layers(key) for key in wiring.keys.values()}
        by_name, own_inputs = schema.model_takes == "dict", getattr(self.network, "inputs", None)
        if own_inputs and not (by_name or wiring.state_shapes or any(layers.values()) or self.network.outputs[1:]):
            return self.network
        if ensemble_of(self.network) and not any(layers.values()) and all(e.scaling == (0, 1) for e in schema.labels):
            # Saving and loading take time for each input layer, and a wide table has thousands.
            return self.network
        given: dict[str, keras.layers.InputLayer] = {}
        batch = {}
        for name, key in wiring.keys.items():
            column = self.feed.published_column(key)
            # A network that takes text of any length keeps doing so.
            shape = own_inputs[0].shape[1:] if own_inputs and schema.sampling == "token_stream" else column.shape
            given[name] = keras.layers.InputLayer(
                (None,) if key in self.open_keys else shape, dtype=column.dtype, name=name
            )
            batch[key] = given[name].output
            for layer in layers[key]:
                batch[key] = layer(batch[key])
        first = next(iter(given.values())).output
        outputs = self._outputs(batch, _zero_state(first, wiring))
        return (
            model_with_named_inputs(given, outputs, PUBLISHED)
            if by_name
            else keras.Model(first, outputs, name=PUBLISHED)
        )

    def expected(self, feed: Feed, stored: Batch) -> Any:
        """Returns what the network gives for a stored batch when it is scored."""
        batch = feed(stored, False)
        return self._outputs(
            batch, _zero_state(batch[next(iter(self.wiring.keys.values()))], self.wiring), training=False
        )

    def _outputs(self, batch: Batch, state: Sequence[Tensor], **options: bool) -> Any:
        prediction = self.wiring.predict(batch, state, **options)[0]
        if not self.scores_labels():
            return prediction
        outputs = {}
        for label, output in zip(self.schema.labels, self.wiring.by_label(prediction), strict=True):
            mean, std = label.scaling
            in_units = keras.layers.Rescaling(std, mean, dtype="float32") if (mean, std) != (0, 1) else None
            outputs[label.name] = in_units(output) if in_units else output
        return outputs if len(outputs) > 1 else outputs[self.schema.label.name]


def _zero_state(given: keras.KerasTensor, wiring: Wiring) -> list[keras.KerasTensor]:
    """Zeros with the input's number of rows, from operations that model.keras can store."""
    if not wiring.state_shapes:
        return []
    zero = keras.ops.sum(keras.ops.zeros_like(given, "float32"), axis=tuple(range(1, len(given.shape))))
    return [keras.ops.tile(keras.ops.reshape(zero, (-1, *[1] * len(s))), (1, *s)) for s in wiring.state_shapes]
