"""The label `number`."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from trainshed.config.recipe import Train
from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Fit
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Moments, standardised
from trainshed.data.columns.values import complete_floats
from trainshed.data.labels.kind import Kind, Rowwise, some_training_rows, stored
from trainshed.data.shards.prepared import Manifest, Prepared
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column


class NumberLabel(ColumnType):
    """A number to predict. It stays in its own units, unless the recipe asks to `standardise` it."""

    reads = "numbers"

    standardise: bool = False

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_numbers(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(complete_floats(values))

    def fit(self, statistics: Any) -> Fit:
        about, scaling = f"mean {statistics.mean:.6g}, standard deviation {statistics.std:.6g}", statistics.scaling
        column = Column((), "float32", "number", 1, **({} if self.standardise else scaling))
        return Fit({"column": column, "fitted": scaling if self.standardise else {}, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return earlier if earlier.values["fitted"] or (earlier.values["column"].std and not self.standardise) else fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            numbers = complete_floats(values)
            return {"": standardised(numbers, field.fitted) if field.fitted else numbers}

        return encode


class NumberKind(Kind):
    head = "number:NumberHead"
    types: ClassVar = {"number": NumberLabel}
    headline = ("rmse",)
    is_number = True

    def goal(self, label: Field) -> str:
        return "regression"

    def default_metrics(self, train: Train, manifest: Manifest, label: Field, positive: int) -> list[str]:
        return ["mae", "rmse"]

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Predicts the mean."""
        sums = [(values.sum(dtype=float), len(values)) for values in some_training_rows(prepared, label)]
        mean, unit = np.divide(*np.sum(sums, axis=0)), label.scaling[1]

        def scored(table: pa.Table) -> dict[str, Array]:
            errors = np.abs(stored(table, label)[:, 0].astype(float) - mean)
            squares = np.square(errors * unit)
            return {"loss": np.square(errors / label.loss_unit), "mae": errors * unit, "mse": squares, "rmse": squares}

        return scored
