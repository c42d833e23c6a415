"""What a prediction is asked for."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from trainshed.config.data import Csv, Query
from trainshed.config.settings import Settings
from trainshed.config.values import Names, ScalarText, as_list
from trainshed.store import Location

_FILE_KEYS = ("data.encoding", *(f"data.csv.{key}" for key in Csv.model_fields))


class Prediction(Settings):
    """A model, the rows to score, and what to write where."""

    model: str
    """A run's id or folder, its `model/`, `RUN@HASH` or `latest:RECIPE`."""
    inputs: Names | Query
    output: str | None = None
    """By default, a folder in the model's run."""
    layers: tuple[str, ...] = ()
    """Their outputs are written in place of predictions."""
    format: Literal["json", "parquet"] = "json"
    keep: Annotated[tuple[ScalarText, ...], BeforeValidator(as_list, str | tuple[ScalarText, ...])] = ()
    """Columns of the input to copy into the output."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Recipe keys that say how the input is written, where that is not as in training."""

    @field_validator("overrides")
    @classmethod
    def _describe_the_files(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        if others := overrides.keys() - _FILE_KEYS:
            raise ValueError(f"{min(others)} cannot change after training. Set only {', '.join(_FILE_KEYS)}.")
        return overrides

    @property
    def destination(self) -> Location | None:
        return Location.parse(self.output) if self.output else None
