"""`category` and `id`: one index for each row."""

from typing import Any, ClassVar

import pyarrow as pa

from trainshed.config.values import Positive
from trainshed.data.columns.column_type import Encoder, Fit
from trainshed.data.columns.lookup import Indexed
from trainshed.data.columns.values import as_texts
from trainshed.data.shards.schema import Field


class Category(Indexed):
    name: ClassVar[str] = "category"

    def observe(self, values: pa.Array) -> Any:
        return self.counted(as_texts(values))

    def fit(self, statistics: Any) -> Fit:
        return self.indexed(statistics, self.name, (), "values")

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self.lookup(file)
        return lambda values: {"": lookup(as_texts(values))}


class Id(Category):
    """Ids that occur once count as unknown, so that the model learns what to do with a new one."""

    name = "id"

    min_count: Positive = 2
