"""What a column type implements. To add one, write its file and name it in `registry`."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.config.settings import Settings
from trainshed.data.shards.schema import Field

Array = NDArray[Any]
Encoder = Callable[[pa.Array], dict[str, Array]]
"""Returns an array with a row for each value under "", and one for each of the field's extras."""
Reads = Literal["numbers", "dates", "paths"] | None


class BadValue(Exception):
    """Raised with a value's position and what is wrong with it. The caller adds the file, the row and the column."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem


class Fit(NamedTuple):
    """The values of a `Field` that the type decides, and the content of its file if it has one."""

    values: dict[str, Any]
    file: bytes | None = None


def with_earlier_scaling(fit: Fit, earlier: Fit) -> Fit:
    """For a type that learns only a mean and a deviation. Data of format 1 has none in its schema."""
    alike = all(
        np.shape(fit.values["fitted"].get(key)) == np.shape(earlier.values["fitted"].get(key, ()))
        for key in ("mean", "std")
    )
    return earlier if alike and fit.values["column"].shape == earlier.values["column"].shape else fit


class ColumnType(Settings):
    """Its fields are its options in the recipe. `observe` and the encoder run in Spark's tasks, on slices of rows."""

    reads: ClassVar[Reads] = None
    """What the caller first turns a column of text into."""
    sees_held_out: ClassVar[bool] = False

    def observe(self, values: pa.Array) -> Any:
        """Returns statistics of some training rows. Those of different rows are added with `+`."""
        return 0

    def fit(self, statistics: Any) -> Fit:
        """Raises BadValue, with any position, if the column as a whole will not do."""
        raise NotImplementedError

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        """Returns the fit for a model that starts from one whose column of this name and type had the earlier fit."""
        return fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        raise NotImplementedError

    def reads_other_files(self, field: Field) -> bool:
        return False
