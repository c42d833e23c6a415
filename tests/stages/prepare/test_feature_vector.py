"""A table as the one vector `features`, which a builder without `data.inputs` gets."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.preparing import prepare, recipe_of, table_of
from trainshed.data.shards.arrow_io import column_array
from trainshed.errors import InputError
from trainshed.stages.prepare.guards import refuse_misfit

COLUMNS = {
    "ID": [7, 8, 9, 10],
    "size": [1, 3, 5, 7],
    "Colour": pa.array(["red", "blue", "red", "caf\u0065\u0301"]).dictionary_encode(),
    "pair": [[0.5, 2], [0.5, 4], [0.5, 6], [0.5, 8]],
    "fee": [Decimal("1.50")] * 4,
    "kind": [10, -1, 2, 10],
}


def prepared_from(spark, folder, changes=None, test=None, **keys):
    rows = len(next(iter((changes or COLUMNS).values())))
    columns = (COLUMNS if rows == 4 else {}) | (changes or {})
    pq.write_table(pa.table(columns), folder / "train.parquet", row_group_size=max(3, rows // 2))
    settings = {"data.train": folder / "train.parquet", "data.label": "Kind", "data.order": "source"}
    if test:
        pq.write_table(pa.table(dict(reversed((COLUMNS | test).items()))), folder / "test.parquet")
        settings["data.test"] = folder / "test.parquet"
    settings |= {f"data.{key}": value for key, value in keys.items()}
    prepared = prepare(spark, folder, settings).for_model(recipe_of(settings))
    refuse_misfit(prepared)
    return prepared


def features_of(prepared, split="train"):
    table, stored = table_of(prepared, split), prepared.manifest.columns
    return prepared.packer({key: column_array(table, key, stored[key].shape) for key in stored})["features"]


def test_numbers_lists_and_categories_become_features(spark, tmp_path):
    prepared = prepared_from(spark, tmp_path, test={"Colour": ["green", "blue", "caf\xe9", "red"]})
    names = list(prepared.packer.names)
    assert names == ["size", "Colour=blue", "Colour=caf\xe9", "Colour=red", "pair[0]", "pair[1]"]
    assert prepared.schema.left_out == {"fee": "constant"}
    train = table_of(prepared)
    assert features_of(prepared)[1].tolist() == pytest.approx([3, 1, 0, 0, 0.5, 4])
    assert features_of(prepared, "test")[:, 1:4].tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert (train["SampleID"].to_pylist(), train["label"].to_pylist()) == (["7", "8", "9", "10"], [2, 0, 1, 2])
    assert prepared.schema.label.column.names == ("-1", "2", "10")
    np.testing.assert_allclose(prepared.packer.mean, [4, 0, 0, 0, 0.5, 5])
    np.testing.assert_allclose(prepared.packer.std, [5**0.5, 1, 1, 1, 1, 5**0.5])


@pytest.mark.parametrize(
    ("labels", "kind", "classes", "stored"),
    [
        ([0.5, 1, 2, 3], "auto", None, [0.5, 1, 2, 3]),
        ([0, 1, 2, 3], "number", None, [0, 1, 2, 3]),
        ([1.0, 0.0, 0.0, 1.0], "auto", ("0", "1"), [1, 0, 0, 1]),
        ([True, False, True, True], "auto", ("false", "true"), [1, 0, 1, 1]),
        (["dog", "cat", "dog", "dog"], "auto", ("cat", "dog"), [1, 0, 1, 1]),
    ],
)
def test_the_label_is_a_class_or_a_number_in_its_own_units(spark, tmp_path, labels, kind, classes, stored):
    prepared = prepared_from(spark, tmp_path, {"kind": labels}, label={"kind": kind}, features="size")
    assert (prepared.schema.label.column.names, table_of(prepared)["label"].to_pylist()) == (classes, stored)


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"kind": [1, 2, 3, None]}, {}, "row 3: the column 'Kind' is empty"),
        ({"kind": [1.5, float("inf"), 3, 4]}, {}, "row 1: the column 'Kind' is infinite"),
        ({"Colour": [f"c{n // 2}" for n in range(2008)], "kind": [0, 1] * 1004}, {}, "up to 1,000 values"),
        ({}, {"test": {"pair": [[1, 2], [1], [1, 2], [1, 2]]}}, "row 1: the column 'pair' has 1 values"),
        ({}, {"test": {"size": [b"x"] * 4}}, "has the type binary"),
        ({}, {"features": ["sise"]}, "Did you mean 'size'"),
        ({}, {"test": {"kind": [10, 10, 10, 5]}}, "the class '5', which the training data lacks"),
        ({}, {"test": {"size": list("abcd")}}, "row 0: the column 'size' holds 'a', which is no number"),
        ({}, {"label": None}, "for a table of features, set data.label"),
    ],
)
def test_a_bad_table_is_refused_by_row_and_column(spark, tmp_path, changes, keys, message):
    with pytest.raises(InputError, match=message):
        prepared_from(spark, tmp_path, changes, **keys)


@pytest.mark.parametrize(
    "values",
    [
        1_790_000_000 + np.array([0, 20, 40, 60]),
        np.array([0, 1, 2, 3]) * 1e-7,
        [datetime.date(2026, 1, day) for day in (1, 2, 3, 4)],
        [datetime.datetime(2026, 1, 1, 9, 0, second) for second in (0, 1, 2, 3)],
    ],
    ids=["unix seconds", "tiny", "dates", "timestamps"],
)
def test_fine_differences_survive_and_are_standardised(spark, tmp_path, values):
    prepared = prepared_from(spark, tmp_path, {"size": values}, features="size")
    scaled = (features_of(prepared) - prepared.packer.mean) / prepared.packer.std
    np.testing.assert_allclose(scaled[:, 0], np.array([-3, -1, 1, 3]) / 5**0.5, atol=1e-5)


def test_a_missing_number_is_the_mean_and_a_missing_category_is_zeros(spark, tmp_path):
    changes = {"size": [1, None, float("nan"), 3], "Colour": ["a", None, "b", "a"]}
    prepared = prepared_from(spark, tmp_path, changes, features=["size", "Colour"])
    assert features_of(prepared).tolist() == [[1, 1, 0], [2, 0, 0], [2, 0, 1], [3, 1, 0]]


def test_a_category_is_stored_as_its_index(spark, tmp_path):
    prepared = prepared_from(spark, tmp_path, {"city": [f"c{n % 1000}" for n in range(5000)], "kind": [0, 1] * 2500})
    assert len(prepared.packer.names) == 1000
    assert sum(shard.size for shard in prepared.manifest.splits["train"].shards) < 5000 * 40
