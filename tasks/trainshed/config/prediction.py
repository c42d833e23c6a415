"""What a prediction is asked for."""

from typing import Literal

from trainshed.config.data import Query
from trainshed.config.settings import Settings
from trainshed.config.values import Names
from trainshed.store import Location


class Prediction(Settings):
    model: str
    """A run's id or folder, its `model/`, `RUN@HASH` or `latest:RECIPE`."""
    inputs: Names | Query
    output: str | None = None
    """By default, a folder in the model's run."""
    layers: tuple[str, ...] = ()
    """Their outputs are written in place of predictions."""
    format: Literal["json", "parquet"] = "json"

    @property
    def destination(self) -> Location | None:
        return Location.parse(self.output) if self.output else None
