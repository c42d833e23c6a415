"""The head of the label `number`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainshed.config.metrics import Named
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.runs.decisions import Interval
from trainshed.runs.result import PREDICTION
from trainshed.training.interfaces import Batch, Outputs, Tensor
from trainshed.training.labels.head import (
    Decision,
    Head,
    Scored,
    Values,
    as_rows,
)
from trainshed.training.logits import logits_behind

LOWER, UPPER = "lower", "upper"


def _interpolated(at: Tensor, points: Sequence[float], values: Sequence[float]) -> Tensor:
    starts, widths, rises = (np.asarray(e, np.float32) for e in (points[:-1], np.diff(points), np.diff(values)))
    return values[0] + tf.reduce_sum(tf.clip_by_value((at[:, None] - starts) / widths, 0, 1) * rises, axis=1)


class NumberHead(Head):
    """Scores a number. The metrics are in the label's own units, even if the recipe has it standardised."""

    default_loss = Named(name="mse")

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        if not self.suits(output):
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}. For regression, end it with Dense(1)."
            )
        assert self._loss is not None
        behind = logits_behind(output, independent=True) if probabilities else None
        loss, (mean, std) = self._loss(targets / self._unit, output / self._unit, behind), self.label.scaling
        if (mean, std) != (0, 1):
            targets, output = (tf.cast(each, tf.float32) * std + mean for each in (targets, output))
        values = {"loss": loss} | self._measured(targets, output, behind)
        return values, Outputs(targets, tf.cast(output, tf.float32), None)

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        return (as_rows(output) - self.label.scaling[0]) / self.label.scaling[1], False

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        number = as_rows(output)[:, 0]
        if not isinstance(decision, Interval):
            return {PREDICTION: number}
        below, above = (_interpolated(number, decision.predictions, e) for e in (decision.below, decision.above))
        return {PREDICTION: number, LOWER: number - below, UPPER: number + above}
