"""Parquet columns as features and labels."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.preparing import prepare, table_of
from trainshed.data.shards.arrow_io import column_array
from trainshed.errors import InputError

COLUMNS = {
    "ID": [7, 8, 9, 10],
    "size": [1, 3, 5, 7],
    "Colour": pa.array(["red", "blue", "red", "caf\u0065\u0301"]).dictionary_encode(),
    "pair": [[0.5, 2], [0.5, 4], [0.5, 6], [0.5, 8]],
    "fee": [Decimal("1.50")] * 4,
    "kind": [10, -1, 2, 10],
}


def prepared_from(spark, folder, changes=None, test=None, **keys):
    pq.write_table(pa.table(COLUMNS | (changes or {})), folder / "train.parquet", row_group_size=3)
    settings = {"data.train": folder / "train.parquet", "data.label": "Kind", "data.order": "source"}
    if test:
        pq.write_table(pa.table(dict(reversed((COLUMNS | test).items()))), folder / "test.parquet")
        settings["data.test"] = folder / "test.parquet"
    return prepare(spark, folder, settings | {f"data.{key}": value for key, value in keys.items()})


def test_numbers_lists_and_categories_become_features(spark, tmp_path):
    prepared = prepared_from(spark, tmp_path, test={"Colour": ["green", "blue", "caf\xe9", "red"]})
    names = [name for field in prepared.manifest.fields for name in field.feature_names]
    assert names == ["size", "Colour=blue", "Colour=caf\xe9", "Colour=red", "pair[0]", "pair[1]", "fee"]
    train, test = table_of(prepared), table_of(prepared, "test")
    assert column_array(train, "features", (7,))[1].tolist() == [3, 1, 0, 0, 0.5, 4, 1.5]
    assert column_array(test, "features", (7,))[:, 1:4].tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert (train["SampleID"].to_pylist(), train["label"].to_pylist()) == (["7", "8", "9", "10"], [2, 0, 1, 2])
    assert prepared.manifest.class_names == ("-1", "2", "10")
    np.testing.assert_allclose(prepared.mean, [4, 0, 0, 0, 0.5, 5, 1.5])
    np.testing.assert_allclose(prepared.std, [5**0.5, 1, 1, 1, 1, 5**0.5, 1])


@pytest.mark.parametrize(
    ("labels", "task", "classes", "stored"),
    [
        ([0.5, 1, 2, 3], "auto", None, [0.5, 1, 2, 3]),
        ([0, 1, 2, 3], "regression", None, [0, 1, 2, 3]),
        ([1.0, 0.0, 0.0, 1.0], "auto", ("0", "1"), [1, 0, 0, 1]),
        ([True, False, True, True], "auto", ("false", "true"), [1, 0, 1, 1]),
        (["dog", "cat", "dog", "dog"], "auto", ("cat", "dog"), [1, 0, 1, 1]),
    ],
)
def test_the_label_decides_the_task(spark, tmp_path, labels, task, classes, stored):
    prepared = prepared_from(spark, tmp_path, {"kind": labels}, task=task, features="size")
    assert (prepared.manifest.class_names, table_of(prepared)["label"].to_pylist()) == (classes, stored)


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"size": [1, 2, 3, None]}, {}, "row 3: the column 'size' is empty"),
        ({"size": [1, float("nan"), 3, 4]}, {}, "row 1: the column 'size' is empty, NaN"),
        ({"pair": [[1], [1, 2], [1], [1]]}, {}, "row 1: the column 'pair' has 2 values"),
        ({"size": [b"x"] * 4}, {}, "has the type binary"),
        ({}, {"features": ["sise"]}, "Did you mean 'size'"),
        ({}, {"test": {"kind": [10, 10, 10, 5]}}, "the class '5', which the training data lacks"),
        ({}, {"test": {"size": list("abcd")}}, "'size' holds text, and in the training data 1 numbers"),
        ({}, {"label": None}, "for a table of features, set data.label"),
    ],
)
def test_a_bad_table_is_refused_by_row_and_column(spark, tmp_path, changes, keys, message):
    with pytest.raises(InputError, match=message):
        prepared_from(spark, tmp_path, changes, **keys)
