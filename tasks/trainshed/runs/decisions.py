"""How a model's scores become its answers: a threshold for two classes, or an interval around a number."""

import math
from collections.abc import Mapping

from trainshed.store.records import Record


class Threshold(Record):
    """The probability from which a row gets the positive class."""

    positive: int
    probability: float

    @property
    def shift(self) -> tuple[float, float]:
        """What to add to the two logits, so that the greater one is the answer."""
        odds = math.log(self.probability) - math.log1p(-self.probability)
        return (0.0, -odds) if self.positive else (-odds, 0.0)


class Interval(Record):
    """How far below and above a prediction the truth may lie. Between the `predictions`, that is interpolated."""

    coverage: float
    predictions: tuple[float, ...]
    below: tuple[float, ...]
    above: tuple[float, ...]


Decisions = Mapping[str, Threshold | Interval]
"""By the label's name."""
