"""Turns a net's loss weights and output blobs into the loop's scores."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from trainshed.caffe.graph.wiring import Blob, Wiring
from trainshed.training.interfaces import Batch, Scores, Tensor


class NetObjective:
    """The `Objective` of a Caffe net: runs the TRAIN net while training, and the TEST net otherwise."""

    state_shapes: Sequence[tuple[int, ...]] = ()

    def __init__(self, train: Wiring, test: Wiring, run: Callable[[Batch, bool], dict[Blob, Tensor]]) -> None:
        self._train, self._test, self._run = train, test, run

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        wiring, values = self._train if training else self._test, self._run(batch, training)
        terms = [weight * tf.reduce_sum(values[blob]) for blob, weight in wiring.losses.items()]
        means = {"loss": tf.add_n(terms) if terms else tf.constant(0.0)}
        means |= {name: values[blob] for name, blob in reported(wiring).items()}
        judged = [values[node.bottoms[0]] for node in wiring.nodes if node.layer.type == "Accuracy"]
        chosen = tf.argmax(judged[-1], -1, tf.int32) if judged and judged[-1].shape.rank == 2 else None
        return Scores(means, tf.cast(tf.shape(batch["image"])[0], tf.float32), predictions=chosen)


def reported(wiring: Wiring) -> dict[str, Blob]:
    """Returns the scalar outputs by the names that they are reported under, beside `loss`, the weighted total."""
    named = {blob.name: blob for blob in wiring.outputs if not blob.shape and not blob.name.startswith("(")}
    if (loss := named.pop("loss", None)) and wiring.losses != {loss: 1.0}:
        named["loss_blob"] = loss
    for node in reversed(wiring.nodes):
        if node.layer.type == "Accuracy" and node.layer.settings.top_k == 1:
            named.setdefault("accuracy", node.tops[0])
    return named
