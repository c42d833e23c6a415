"""What a column type implements. To add one, write its file and name it in `data.column_types`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.config.settings import Settings
from trainshed.data.shards.schema import Field, Spelling

Array = NDArray[Any]
Encoder = Callable[[pa.Array], dict[str, Array]]
"""Returns an array with a row for each value under "", and one for each of the field's extras.

Under `SOURCE` it may add a text for each value, with what a prediction needs to know of it."""
Reads = Literal["numbers", "dates", "paths"] | None


class BadValue(Exception):
    """Raised with a value's position and what is wrong with it. The caller adds the file, the row and the column."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem


class Fit(NamedTuple):
    """The values of a `Field` that the type decides, and the content of its file if it has one.

    Under `spelling` are only the keys that the type changes.
    """

    values: dict[str, Any]
    file: bytes | None = None


def with_earlier_scaling(fit: Fit, earlier: Fit) -> Fit:
    """Carries over the fit of a type that learns only a mean and a deviation, unless its shape has changed."""
    alike = all(
        np.shape(fit.values["fitted"].get(key)) == np.shape(earlier.values["fitted"].get(key, ()))
        for key in ("mean", "std")
    )
    return earlier if alike and fit.values["column"].shape == earlier.values["column"].shape else fit


class ColumnType(Settings):
    """Gives a column's cells their meaning, for every way in: prepare, `predict`, `load` and MLflow.

    Its fields are its options in the recipe. `observe` and the encoder get `cleaned` cells of any slice of the rows.
    """

    reads: ClassVar[Reads] = None
    """What a column of text holds for this type. For numbers and dates, prepare first finds how they are spelt."""
    sees_held_out: ClassVar[bool] = False
    identifies_row: ClassVar[bool] = False
    """For a label, whether rows of equal inputs are different rows if their labels differ."""

    @property
    def joined_with(self) -> Sequence[str]:
        """Further columns that it reads. `cleaned` then gets a struct of its own cells and theirs, by name."""
        return ()

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        """Cleans and parses cells, as a file or a caller wrote them. No cell's value depends on another's."""
        return values

    def observe(self, values: pa.Array) -> Any:
        """Returns statistics of some training rows. Those of different rows are added with `+`."""
        return 0

    def fit(self, statistics: Any) -> Fit:
        """Learns from the statistics of all training rows. Raises BadValue if the column as a whole will not do."""
        raise NotImplementedError

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        """Returns the fit for a model that starts from one whose column of this name and type had the earlier fit."""
        return fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        """Returns the function from cleaned cells to arrays. `file` is the content of the field's file."""
        raise NotImplementedError

    def reads_other_files(self, field: Field) -> bool:
        """Whether files that the fingerprint does not cover went into the column."""
        return False
