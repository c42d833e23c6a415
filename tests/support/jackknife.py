"""Scores probabilities of two classes block by block, as the workers do."""

import numpy as np

from trainshed.data.shards.schema import BLOCKS
from trainshed.runs.baseline import ERROR_SUFFIX, auc_standard_error, beats_baseline
from trainshed.runs.uncertainty import intervals_of

MODES = {"loss": "min", "accuracy": "max", "auc": "max"}


def _replicates(truth, chances, blocks):
    """Each score over all rows, and then without each block."""
    blocks, places = (np.unique(each, return_inverse=True)[1] for each in (blocks, chances))

    def left(values):
        return np.sum(values) - np.append(0, np.bincount(blocks, values))

    counts = np.zeros((2, blocks.max() + 2, places.max() + 1))
    np.add.at(counts, (truth.astype(int), blocks + 1, places), 1)
    others, own = counts.sum(axis=1, keepdims=True) - counts
    rows, positives, chosen, found = map(left, (np.ones(len(truth)), truth, chances > 0.5, truth & (chances > 0.5)))
    with np.errstate(invalid="ignore"):
        return {
            "samples": rows,
            "loss": left(-np.log(np.where(truth, chances, 1 - chances))) / rows,
            "accuracy": left((chances > 0.5) == truth) / rows,
            "auc": (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1) / (positives * (rows - positives)),
            "recall": found / np.maximum(1, positives),
            "f1": 2 * found / np.maximum(1, positives + chosen),
        }


def scores_of(truth, chances):
    return {name: each[0] for name, each in _replicates(truth, chances, np.zeros(len(truth))).items()}


class Scored:
    def __init__(self, truth, chances, blocks=None):
        self.truth, self.blocks = truth, np.arange(len(truth)) % BLOCKS if blocks is None else blocks
        self.replicates = {name: each.tolist() for name, each in _replicates(truth, chances, self.blocks).items()}
        self.scores = {name: each[0] for name, each in self.replicates.items()}

    @property
    def intervals(self):
        return intervals_of(self.scores, self.replicates, rarest=min(self.truth.sum(), (~self.truth).sum()))

    def baseline(self, share):
        trivial = Scored(self.truth, np.full(len(self.truth), share), self.blocks)
        error = auc_standard_error([self.truth.sum()], len(self.truth))
        return {name: trivial.scores[name] for name in MODES} | {"auc" + ERROR_SUFFIX: error}, trivial.replicates

    def beats_baseline(self, share):
        baseline, theirs = self.baseline(share)
        return beats_baseline(baseline, self.replicates, theirs)
