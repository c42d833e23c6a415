"""The head of the label `blob`, which refuses to score it."""

from trainshed.errors import InputError
from trainshed.training.interfaces import Batch, Tensor
from trainshed.training.labels.head import Head, Scored


class BlobHead(Head):
    decodes = False

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        raise InputError(f"Only a Caffe net scores '{self.label.name}', a blob. Give the label another type.")
