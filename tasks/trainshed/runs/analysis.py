"""What the evaluate stage finds beyond the scores: where a model fails, what it goes by, and how a simple one does."""

from typing import Literal

from pydantic import Field

from trainshed.runs.scores import shown
from trainshed.store.records import Record

FEWEST_ROWS_OF_A_SLICE = 30
"""A slice with fewer rows is listed, and is neither called the worst nor gated unless by name."""

Slices = dict[str, dict[str, dict[str, int | float]]]
"""Scores by column and value."""


class CalibrationBin(Record):
    """Some rows of like probability: its mean, and the share of them that came true."""

    predicted: float
    observed: float
    samples: int


class WorstRow(Record):
    """A row that the model got very wrong."""

    id: str
    truth: str
    prediction: str
    probability: float | None = None
    """What the model gave the true class."""


class Example(Record):
    """A scored row, with the model's answer. An image is a `data:` URI."""

    id: str
    given: str
    truth: str
    prediction: str
    are_images: bool = False


class Reference(Record):
    """scikit-learn's gradient boosting and the run's model, on the same rows."""

    scores: dict[str, int | float]
    ours: dict[str, int | float]
    trained_on: int
    judged_by: str
    standing: Literal["clearly better", "better", "no better"]

    @property
    def verdict(self) -> str:
        name = self.judged_by
        figures = f"{name} {shown(name, self.scores[name])}, against this model's {shown(name, self.ours[name])}"
        return {
            "clearly better": f"scikit-learn's gradient boosting beats this model: {figures}.",
            "better": f"scikit-learn's gradient boosting is ahead of this model, within chance: {figures}.",
            "no better": f"scikit-learn's gradient boosting does not beat this model: {figures}.",
        }[self.standing]


class Analysis(Record):
    """The findings on a sample of the split that decides on `latest`."""

    split: str
    samples: int
    slices: Slices = Field(default_factory=dict)
    importance: dict[str, float] = Field(default_factory=dict)
    """By input, how much the loss rises when its values are shuffled. The largest comes first."""
    calibration: dict[str, list[CalibrationBin]] = Field(default_factory=dict)
    coverage: dict[str, float] = Field(default_factory=dict)
    """By label, the share of the rows whose truth lies between `lower` and `upper`."""
    worst_rows: list[WorstRow] = Field(default_factory=list)
    reference: Reference | None = None
    examples: list[Example] = Field(default_factory=list)
    sampled_scores: dict[str, float] = Field(default_factory=dict)
    """Scores that are too costly for more than a few rows."""
