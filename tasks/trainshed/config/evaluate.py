"""The recipe's `evaluate` section: how scores become decisions, and by which columns they are broken down."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainshed.config.settings import Settings
from trainshed.config.values import Names, ScalarText

Share = Annotated[float, Field(gt=0, lt=1)]
MOST_SLICED_COLUMNS = 20


class Goal(Settings):
    """What a threshold should reach on the validation rows."""

    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    precision: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if (self.recall is None) == (self.precision is None):
            raise ValueError("a threshold can aim at either 'recall' or 'precision'. Give one of them.")
        return self


class Evaluate(Settings):
    threshold: Goal | Share | Literal["f1"] | None = None
    positive: ScalarText | None = None
    interval: Share | None = None
    slices: Names | None = None
    """None leaves the choice to the run."""

    @field_validator("threshold", mode="before")
    @classmethod
    def _is_a_known_form(cls, given: Any) -> Any:
        is_share = isinstance(given, int | float) and 0 < given < 1
        if not (given is None or is_share or given == "f1" or isinstance(given, dict | Goal)):
            raise ValueError(
                f"{given!r} is no threshold. Write a probability such as 0.3, or f1, {{recall: 0.8}} or "
                "{precision: 0.9}."
            )
        return given

    @model_validator(mode="after")
    def _has_few_slices(self) -> Self:
        if len(self.slices or ()) > MOST_SLICED_COLUMNS:
            raise ValueError(f"'slices' takes up to {MOST_SLICED_COLUMNS} columns. Remove some.")
        return self

    @property
    def needs_validation(self) -> str | None:
        """The key whose value is chosen on the validation rows, if there is one."""
        chooses = self.threshold is not None and not isinstance(self.threshold, float)
        return "evaluate.threshold" if chooses else "evaluate.interval" if self.interval else None
