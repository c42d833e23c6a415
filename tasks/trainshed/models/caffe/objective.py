"""Turns a net's loss weights and output blobs into the loop's scores."""

from collections.abc import Callable, Sequence
from itertools import islice

import tensorflow as tf

from trainshed.caffe.formats.layer_types import RECURRENT_STATES
from trainshed.caffe.graph.sequences import exposed_states
from trainshed.caffe.graph.wiring import Blob, Node, Wiring
from trainshed.data.shards.schema import LABEL
from trainshed.training.interfaces import Batch, Scores, Tensor

Run = Callable[[Batch, bool, dict[Node, list[Tensor]]], dict[Blob, Tensor]]


class NetObjective:
    """The `Objective` of a Caffe net: runs the TRAIN net while training, and the TEST net otherwise."""

    def __init__(self, train: Wiring, test: Wiring, run: Run, has_one_class: bool) -> None:
        """Finds the layers that carry state. With `has_one_class`, it gives predictions for a confusion matrix."""
        self._train, self._test, self._run, self._has_one_class = train, test, run, has_one_class
        recurrent = (node for node in train.nodes if node.layer.type in RECURRENT_STATES)
        self._carriers = {
            node: RECURRENT_STATES[node.layer.type] for node in recurrent if not exposed_states(node.layer)
        }
        self.state_shapes = [node.tops[0].shape[2:] for node, count in self._carriers.items() for _ in range(count)]

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        before = iter(state)
        carried = {node: list(islice(before, count)) for node, count in self._carriers.items()}
        wiring, values = self._train if training else self._test, self._run(batch, training, carried)
        terms = [weight * tf.reduce_sum(values[blob]) for blob, weight in wiring.losses.items()]
        means = {"loss": tf.add_n(terms) if terms else tf.constant(0.0)}
        means |= {name: values[blob] for name, blob in reported(wiring).items()}
        judged = [values[node.bottoms[0]] for node in wiring.nodes if node.layer.type == "Accuracy"]
        chosen = (
            tf.argmax(judged[-1], -1, tf.int32)
            if self._has_one_class and judged and judged[-1].shape.rank == 2
            else None
        )
        after = [each for states in carried.values() for each in states]
        return Scores(means, tf.cast(tf.shape(batch[LABEL])[0], tf.float32), after, chosen)


def reported(wiring: Wiring) -> dict[str, Blob]:
    """Returns the scalar outputs by the names that they are reported under, beside `loss`, the weighted total."""
    named = {blob.name: blob for blob in wiring.outputs if not blob.shape and not blob.name.startswith("(")}
    if (loss := named.pop("loss", None)) and wiring.losses != {loss: 1.0}:
        named["loss_blob"] = loss
    for node in reversed(wiring.nodes):
        if node.layer.type == "Accuracy" and node.layer.settings.top_k == 1:
            named.setdefault("accuracy", node.tops[0])
    return named
