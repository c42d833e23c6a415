"""Mixup (Zhang et al., 2018): blends each image with another of the worker's rows. The loss blends the labels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from trainshed.data.columns.augment import Augment, Mixup
from trainshed.data.shards.schema import MIXED_WITH, OWN_SHARE
from trainshed.errors import InputError
from trainshed.training.interfaces import Batch, Tensor

# The larger share is the row's own, since its other inputs and its metrics stay its own too.
_SHARES = np.linspace(0.5, 1, 2049, dtype=np.float32)
# `transform` takes the others.
_OWN_RANDOM_NUMBER = 3


@dataclass(frozen=True)
class Mixer:
    """Mixes all of its columns with the same partners and shares, as a row has only one loss."""

    keys: tuple[str, ...]
    options: Mixup

    @classmethod
    def of(cls, augments: Mapping[str, Augment]) -> "Mixer | None":
        chosen = {key: augment.mixup for key, augment in augments.items() if augment.mixup}
        if len(set(chosen.values())) > 1:
            raise InputError(
                "data.inputs: the images of a row are mixed up together. Give each mixup the same options."
            )
        return cls(tuple(chosen), next(iter(chosen.values()))) if chosen else None

    def __call__(self, batch: Batch) -> Batch:
        own = self._shares(batch["random"][:, _OWN_RANDOM_NUMBER])
        rows = tf.size(own)
        # Half a batch away, since neighbours in `source` order are often of one class.
        partners = (tf.range(rows) + rows // 2) % rows
        weight = own[:, None, None, None]
        mixed = {key: weight * batch[key] + (1 - weight) * tf.gather(batch[key], partners) for key in self.keys}
        return {**batch, **mixed, MIXED_WITH: partners, OWN_SHARE: own}

    def _shares(self, uniform: Tensor) -> Tensor:
        """Inverts the beta distribution, so that a row's share follows from its own random number."""
        alpha = self.options.alpha
        cumulative = 2 * tf.math.betainc(alpha, alpha, _SHARES) - 1
        places = tf.searchsorted(cumulative, uniform / self.options.probability)
        return tf.gather(_SHARES, tf.minimum(places, len(_SHARES) - 1))
