"""What the loop and a warm start must know of the default model for tables, beyond its being a Keras model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from trainshed.data.shards.schema import LABEL, MIXED_WITH, OWN_SHARE, ROW_WEIGHT
from trainshed.training.interfaces import Batch


@dataclass(frozen=True)
class NamedAxis:
    """An axis of some layers' weights, with a name for each of its places."""

    layers: Sequence[str]
    position: int
    names: Sequence[str]


@dataclass(frozen=True)
class Ensemble:
    """Describes a model that answers with the mean of its members, and trains on the mean of their losses.

    The model holds it as its attribute `ensemble`, which is not saved with it.
    """

    size: int
    members: Callable[[], keras.Model]
    """Returns a model of the same inputs and outputs, which gives each row once for each member."""
    learning_rate: float
    id_layers: Sequence[str]
    """The embeddings of so many values that a step uses few of them."""
    axes_of: Callable[[keras.Model], Sequence[NamedAxis]]
    """Names the axes that follow from the columns, in this model or in one that was saved."""

    def for_each_member(self, batch: Batch) -> Batch:
        """Repeats each row's labels and weights, to match the outputs of `members`."""
        keys = [key for key in batch if key.startswith(LABEL) or key in (ROW_WEIGHT, MIXED_WITH, OWN_SHARE)]
        rows = tf.range(tf.shape(batch[LABEL])[0] * self.size) // self.size
        repeated = {key: tf.gather(batch[key], rows) for key in keys}
        return {**batch, **repeated, **({MIXED_WITH: repeated[MIXED_WITH] * self.size} if MIXED_WITH in batch else {})}


def ensemble_of(model: keras.Model) -> Ensemble | None:
    return found if isinstance(found := getattr(model, "ensemble", None), Ensemble) else None
