"""What is fitted, what is held out, and the user's own code."""

import numpy as np
import pytest
import yaml
from pyspark.sql import SparkSession

from tests.support.data import encoded, pictures
from tests.support.tables import assert_same_rows, columns_of, prepare_table, types_of, write_table
from trainshed.data.describe import inferred_inputs
from trainshed.errors import InputError


def customers(count):
    rows = range(count)
    columns = {"key": [f"C{n}" for n in rows], "age": [n % 50 for n in rows], "no": [f"u{n // 2}" for n in rows]}
    return columns | {"country": ["CH"] * count, "y": [n % 2 for n in rows]}


def test_inferred_types_are_yaml_that_gives_the_same_rows(spark, tmp_path):
    file = write_table(tmp_path / "a.csv", customers(100))
    inferred = prepare_table(spark, tmp_path, file)
    printed = inferred_inputs(inferred.schema).partition("\n")[2]
    assert yaml.safe_load(printed) == {"inputs": {"age": "number", "no": "category"}}
    assert "'key' is unique to each row" in printed
    assert "'country' is constant" in printed
    assert_same_rows(columns_of(prepare_table(spark, tmp_path, file, **yaml.safe_load(printed))), columns_of(inferred))


@pytest.mark.parametrize("key", ["key", None])
def test_a_row_keeps_its_side_as_data_grows_and_only_training_rows_are_fitted(spark, tmp_path, key):
    held = []
    for count in (300, 600):
        columns = {name: values[:: -1 if key else 1] for name, values in customers(count).items()}
        file = write_table(tmp_path / str(count) / "a.csv", columns)
        prepared = prepare_table(spark, tmp_path, file, holdout=0.3, id=key, order="shuffled", piece_bytes=5000)
        held.append(set(columns_of(prepared, "validation")["SampleID"]))
    train, validation = columns_of(prepared), columns_of(prepared, "validation")
    early = {f"C{n}" if key else f"a.csv:{n}" for n in range(300)}
    assert held[0] == held[1] & early
    assert (len(held[1]), len(held[1]) + len(train["y"])) == (pytest.approx(180, abs=35), 600)
    assert (train["age"].mean(), train["age"].std()) == pytest.approx((0, 1), abs=1e-5)
    assert prepared.schema.inputs[1].column.size - 2 == len(set(train["no"])) < 300
    assert 1 in validation["no"]


def test_images_that_a_table_names_are_read_beside_it_and_never_taken_as_unchanged(spark, tmp_path):
    images = pictures(4, (6, 5, 3))[0]
    file = write_table(tmp_path / "set/a.csv", {"photo": ["img\\0.png", "img/1.png", None], "y": ["a", "b", "a"]})
    (tmp_path / "set/img").mkdir()
    for first in (0, 2):
        for number in (0, 1):
            (tmp_path / f"set/img/{number}.png").write_bytes(encoded(images[first + number]))
        found = columns_of(prepare_table(spark, tmp_path, file.parent))["photo"]
        np.testing.assert_array_equal(found, [*images[first : first + 2], 0 * images[0]])


OWN_CODE = """
import numpy as np
import pyarrow.compute as pc
from pyspark.sql import functions


def older(frame):
    assert dict(frame.dtypes)["age"] == "bigint"
    return frame.where(frame.age >= {least}).withColumn("twice", 2 * functions.col("age"))


def broken(frame):
    return frame.select("agge")


class Length:
    def __init__(self, unit):
        self.unit = unit

    def observe(self, values):
        return np.array([pc.sum(pc.utf8_length(values)).as_py(), len(values)])

    def fit(self, sums):
        return sums[0] / sums[1]

    def encode(self, values, mean):
        return (pc.utf8_length(values).to_numpy()[:, None] - mean) / self.unit
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE.format(least=10))
    return {"model.folder": tmp_path}


def test_a_users_own_column_type(spark, tmp_path, own):
    file = write_table(tmp_path / "a.csv", {"word": ["a", "abc", "abcde"] * 40, "y": [0, 1, 0] * 40})
    prepared = prepare_table(spark, tmp_path, file, own, 300, inputs={"word": {"type": "own:Length", "unit": 2}})
    assert columns_of(prepared)["word"][:3].tolist() == [[-1], [0], [1]]


@pytest.mark.slow
def test_data_prepare_applies_to_each_split_and_its_code_joins_the_fingerprint(spark, tmp_path, own):
    file = write_table(tmp_path / "a.csv", customers(100))
    test = write_table(tmp_path / "b.csv", {name: cells[100:] for name, cells in customers(200).items()})
    first, again = (prepare_table(spark, tmp_path, file, own, test=test, prepare="own:older") for _ in range(2))
    assert (first.folder, types_of(first)["twice"]) == (again.folder, "number")
    assert [split.rows for split in first.manifest.splits.values()] == [80, 80]
    (tmp_path / "own.py").write_text(OWN_CODE.format(least=20))
    assert prepare_table(spark, tmp_path, file, own, test=test, prepare="own:older").manifest.splits["test"].rows == 60
    with pytest.raises(InputError, match=r"own:broken.*`agge`"):
        prepare_table(spark, tmp_path, file, own, prepare="own:broken")


@pytest.mark.slow
def test_a_query_is_run_again_though_its_text_is_the_same(spark, tmp_path):
    query = {"sql": "SELECT id % 7 AS x, id % 2 AS y FROM global_temp.visits"}
    for count in (20, 30):
        SparkSession(spark).range(count).createOrReplaceGlobalTempView("visits")
        assert prepare_table(spark, tmp_path, query).manifest.splits["train"].rows == count
    with pytest.raises(InputError, match=r"The query of data\.train failed.*`absent`"):
        prepare_table(spark, tmp_path, {"sql": "SELECT * FROM absent"})
