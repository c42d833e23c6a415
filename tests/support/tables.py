"""Prepares small tables on Spark, and reads their columns back by name."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.preparing import prepare, table_of
from trainshed.data.shards.arrow_io import column_array


def write_table(path, columns):
    """In the format that the path's ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
        return path
    rows = pa.table(columns).to_pylist()
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
        else:
            csv.writer(file).writerows([list(columns), *(row.values() for row in rows)])
    return path


def prepare_table(spark, folder, train, settings=None, piece_bytes=2**24, **data):
    """With no builder, the label `y` and the rows in their order."""
    keys = {f"data.{key}": value for key, value in ({"train": train, "label": "y", "order": "source"} | data).items()}
    return prepare(spark, folder, {"model": {}} | keys | (settings or {}), piece_bytes=piece_bytes)


def columns_of(prepared, split="train"):
    """By the names that a model knows, with the labels and `SampleID`."""
    table, schema = table_of(prepared, split), prepared.schema
    keys = schema.input_keys | {label.name: label.key for label in schema.labels}
    columns = {name: column_array(table, key, schema.stored_columns[key].shape) for name, key in keys.items()}
    return columns | {"SampleID": np.array(table["SampleID"].to_pylist())}


def types_of(prepared):
    return {field.name: field.type for field in prepared.schema.inputs}


def assert_same_rows(found, expected):
    assert found.keys() == expected.keys()
    for name in found.keys() - {"SampleID"}:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6, err_msg=name)
