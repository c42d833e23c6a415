"""Passes a table through Spark's DataFrames, for a split that is a query and for the user's `data.prepare`.

Rows cross as Arrow batches, and not as files: Spark without extra jars cannot open a store on S3.
"""

import pickle
import secrets
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import TaskContext
from pyspark.errors import PySparkException, PythonException
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, functions
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from trainshed.config.user_code import find_function
from trainshed.data.columns.values import is_mllib_vector
from trainshed.data.tables.parts import Origin, PartsBySplit, TablePart, numbered, write_parts
from trainshed.data.tables.typed_rows import as_typed, with_common_types
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError, TrainshedError
from trainshed.spark.errors import cause_of
from trainshed.spark.session import sql_session

_BATCH_ROWS = 10_000


@contextmanager
def _blaming(what: str, remedy: str) -> Iterator[None]:
    """Spark's own exceptions are about the query or its data. Its failures, such as a lost executor, are Py4J's."""
    try:
        yield
    except (TrainshedError, Py4JError):
        raise
    except Exception as error:
        if isinstance(error, PythonException):
            if "trainshed.errors." in str(error):
                raise cause_of(error) from None
            reason = [line for line in str(error).splitlines() if line[:1].isalpha()][-1]
        elif isinstance(error, PySparkException):
            reason = str(error).partition(";\n")[0].partition("\nJVM stacktrace")[0]
        else:
            place = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{error!r} in {place.name}, line {place.lineno}"
        raise InputError(f"{what} failed: {' '.join(reason.split())[:1000].rstrip('.')}. {remedy}") from None


def _parts_of(work: Workspace, frame: DataFrame, origin: Origin) -> list[TablePart]:
    for name in (name for name in frame.columns if frame.columns.count(name) > 1):
        raise InputError(f"{origin.name} gives the column '{name}' twice. Rename one of them.")
    scratch, size, names = work.scratch, work.piece_bytes, frame.columns

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task is not None
        tables = (pa.Table.from_batches([batch]).rename_columns(names) for batch in batches)
        parts = write_parts(tables, origin, scratch / f"rows-{secrets.token_hex(8)}", size)
        yield pa.record_batch({"partition": [task.partitionId()], "parts": [pickle.dumps(parts)]})

    # Spark would take a dot in a name for a struct's.
    plain = frame.toDF(*map("c{}".format, range(len(frame.columns))))
    written = sorted(plain.mapInArrow(write, "partition long, parts binary").collect())
    return numbered(part for row in written for part in pickle.loads(row.parts))


def _frame_of(parts: Sequence[TablePart], schema: pa.Schema) -> DataFrame:
    fields = [
        StructField(f"c{n}", VectorUDT() if is_mllib_vector(each.type) else from_arrow_type(each.type))
        for n, each in enumerate(schema)
    ]
    session = sql_session()
    wanted, shared = to_arrow_schema(StructType(fields)), session.sparkContext.broadcast(list(parts))

    def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            table = as_typed(shared.value[number], schema)
            columns = [each.cast(field.type, safe=False) for each, field in zip(table.columns, wanted, strict=True)]
            yield from pa.table(columns, schema=wanted).to_batches(_BATCH_ROWS)

    return session.range(0, len(parts), 1, len(parts)).mapInArrow(read, StructType(fields)).toDF(*schema.names)


def _prepared(frame: DataFrame, name: str, absent: Sequence[str]) -> DataFrame:
    function: Any = find_function("data.prepare", name)
    # New data has no labels, and the function may tidy them.
    for label in (label for label in absent if label.casefold() not in map(str.casefold, frame.columns)):
        frame = frame.withColumn(label, functions.lit(None))
    result = function(frame)
    if not isinstance(result, DataFrame):
        raise InputError(f"data.prepare '{name}' returned {type(result).__name__}. Return a Spark DataFrame.")
    return result


def through_dataframes(work: Workspace, read: PartsBySplit, queries: Mapping[str, str], labelled: bool) -> PartsBySplit:
    """`read` holds the splits that are files. Returns the parts of all splits, after `data.prepare`."""
    data, frames, origins = work.recipe.data, {}, {}
    for split, query in queries.items():
        origins[split] = Origin(f"the query of data.{split}", "sql", folder=work.recipe.model.folder)
        with _blaming(f"The query of data.{split}", "Correct it."):
            frames[split] = sql_session().sql(query)
    if data.prepare and read:
        typed, schemas = with_common_types(work, read)
        frames |= {split: _frame_of(parts, schemas[split]) for split, parts in typed.items()}
        origins |= {
            split: Origin(parts[0].origin.name, "sql", folder=parts[0].origin.folder) for split, parts in typed.items()
        }
    parts = dict(read)
    for split, frame in frames.items():
        origin = origins[split]
        with _blaming(
            f"data.prepare '{data.prepare}' on {origin.name}" if data.prepare else origin.name.capitalize(),
            "Correct it.",
        ):
            if data.prepare:
                frame = _prepared(frame, data.prepare, [] if labelled else [*data.labels, *filter(None, [data.weight])])
                origin = replace(origin, name=f"{origin.name} after {data.prepare}")
            parts[split] = _parts_of(work, frame, origin)
    return parts
