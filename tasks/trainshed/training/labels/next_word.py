"""The head of plain text, which scores each next token."""

from trainshed.data.shards.schema import Field
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Batch, Tensor
from trainshed.training.labels.head import CROSS_ENTROPY, Scored
from trainshed.training.labels.one_class import ClassHead


class NextWordHead(ClassHead):
    has_raw = False
    limits = (
        "A language model has no signature raw. Split its text into words, and give `serve` their ids in vocab.txt.",
    )

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        logits, behind = self._logits(targets, output, probabilities)
        entropy = cross_entropy(logits, targets)
        values = {"loss": entropy}
        if self._loss:
            values = {"loss": self._loss(targets, output, behind), CROSS_ENTROPY: entropy}
        return values | self._measured(targets, output, behind), None

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        return output, probabilities
