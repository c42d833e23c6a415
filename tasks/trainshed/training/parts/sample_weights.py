"""What each sample's loss is multiplied by, and which labels it is taken against."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from trainshed.data.shards.schema import MIXED_WITH, OWN_SHARE, ROW_WEIGHT
from trainshed.training.interfaces import Batch, Tensor
from trainshed.training.labels.head import Head


class Target(NamedTuple):
    """One label of a batch, as a loss gets it, with each sample's weight or None."""

    values: Tensor
    weights: Tensor | None


def product(*factors: Tensor | None) -> Tensor | None:
    """Multiplies those that are given. A row's factor holds for each of its words or pixels."""
    result = None
    for factor in (factor for factor in factors if factor is not None):
        result = factor if result is None else result * factor[(..., *[None] * (result.shape.rank - factor.shape.rank))]
    return result


def targets_of(batch: Batch, heads: Sequence[Head], training: bool) -> list[Target]:
    """Returns each label's values and sample weights. As in Keras's `fit`, class weights count only in training."""
    targets = []
    for head in heads:
        labels = batch[head.label.key]
        by_class = tf.gather(head.class_weights, labels) if training and head.class_weights is not None else None
        targets.append(Target(head.targets(labels), product(batch.get(ROW_WEIGHT), by_class)))
    return targets


def with_mixup(batch: Batch, targets: list[Target]) -> list[list[Target]]:
    """Returns sets of targets whose losses' mean is the batch's loss: one, or under mixup one for each source."""
    if MIXED_WITH not in batch:
        return [targets]
    partners, own = batch[MIXED_WITH], 2 * batch[OWN_SHARE]
    theirs = [Target(*(None if each is None else tf.gather(each, partners) for each in target)) for target in targets]
    return [
        [Target(values, product(weights, share)) for values, weights in some]
        for some, share in ((targets, own), (theirs, 2 - own))
    ]
