"""Every source of a table gives the same prepared rows."""

import datetime
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

from tests.support.tables import assert_same_rows, columns_of, prepare_table, types_of, write_table
from trainshed.errors import InputError

ROWS = range(60)
COLUMNS = {
    "amount": [None if n % 11 == 3 else 1000 + 7.25 * n for n in ROWS],
    "city": [("Z\xfcrich", "Bern, BE", 'the "Old" Town')[n % 3] for n in ROWS],
    "day": [datetime.date(2026, 1 + n % 12, 1 + n % 28) for n in ROWS],
    "note": [f"said {'yes' if n % 2 else 'no'} on call\n{n} again" for n in ROWS],
    "y": [("no", "yes")[n % 2] for n in ROWS],
}


@pytest.fixture(scope="module")
def clean(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    prepared = prepare_table(spark, folder, write_table(folder / "a.parquet", COLUMNS))
    assert types_of(prepared) == {"amount": "number", "city": "category", "day": "datetime", "note": "text"}
    return columns_of(prepared)


def write_tfrecord(path, options=None):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), options) as writer:
        for row in pa.table(COLUMNS).to_pylist():
            features = tf.train.Example().features
            if (amount := row.pop("amount")) is not None:
                features.feature["amount"].float_list.value.append(amount)
            for name, value in row.items():
                features.feature[name].bytes_list.value.append(str(value).encode())
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def saved_as(kind, folder):
    if kind == "orc":
        pyarrow.orc.write_table(pa.table(COLUMNS), folder / "000000_0", stripe_size=1024, batch_size=8)
        return folder / "000000_0"
    if kind.startswith("tfrecord"):
        return write_tfrecord(folder / "data-00000-of-00001", "GZIP" if kind.endswith("gz") else None)
    plain = write_table(folder / f"a.{kind.partition('.')[0]}", COLUMNS)
    if kind.endswith((".gz", ".zst")):
        with pa.output_stream(folder / f"a.{kind}") as stream:
            stream.write(plain.read_bytes())
    return folder / f"a.{kind}"


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "jsonl.zst", "parquet", "orc", "tfrecord", "tfrecord.gz"])
def test_each_format_read_from_s3_in_small_pieces(spark, tmp_path, s3, clean, kind):
    file = saved_as(kind, tmp_path)
    (s3 / file.name).upload(file)
    prepared = prepare_table(spark, tmp_path, s3 / file.name, piece_bytes=1500)
    assert len(prepared.manifest.splits["train"].shards) > 1
    assert_same_rows(found := columns_of(prepared), clean)
    assert found["SampleID"].tolist() == [f"{file.name}:{n}" for n in ROWS]


def as_spreadsheet(path, delimiter=";", above="", decimal=",", day="%d.%m.%Y", encoding="utf-8-sig"):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,}".translate(str.maketrans(",.", ".," if decimal == "," else ",."))
        return value.strftime(day) if isinstance(value, datetime.date) else value or ""

    rows = [list(COLUMNS), *(map(cell, row) for row in zip(*COLUMNS.values(), strict=True)), [""] * len(COLUMNS)]
    lines = (delimiter.join('"' + text.replace('"', '""') + '"' if text else "" for text in row) for row in rows)
    path.write_bytes((above + "".join(f"{line}\r\n" for line in lines)).encode(encoding))
    return path


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-16"},
        {"above": "sep=;\r\nSales by city;;;;\r\n;;;;\r\n", "day": "%d-%b-%y"},
        {"delimiter": "\t", "decimal": ".", "day": "%m/%d/%Y", "encoding": "utf-16"},
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(spark, tmp_path, clean, saved):
    assert_same_rows(columns_of(prepare_table(spark, tmp_path, as_spreadsheet(tmp_path / "a.csv", **saved))), clean)


def test_dates_that_fit_both_orders_are_refused_until_the_recipe_says(spark, tmp_path):
    file = write_table(tmp_path / "a.csv", {"day": ["01/02/2026", "03/04/2026"], "y": ["a", "b"]})
    with pytest.raises(InputError, match=r"'day' holds '01/02/2026'.*data\.csv\.dates"):
        prepare_table(spark, tmp_path, file)
    assert columns_of(prepare_table(spark, tmp_path, file, csv={"dates": "day_first"}))["day:month"].tolist() == [2, 4]


def test_a_file_with_no_header_and_a_sign_for_missing(spark, tmp_path):
    (tmp_path / "adult.data").write_text("|1x3 Cross validator\n25, Private, a\n38, ?, b\n\n")
    csv = {"names": ["age", "work", "y"], "missing": "?"}
    found = columns_of(prepare_table(spark, tmp_path, tmp_path / "adult.data", csv=csv))
    assert (found["age"].tolist(), found["work"].tolist()) == ([[-1], [1]], [2, 0])


def test_partition_columns_and_struct_fields(spark, tmp_path):
    for city, age in (("Bern", 20), ("St%2E Gallen", 40), ("__HIVE_DEFAULT_PARTITION__", 30)):
        write_table(tmp_path / f"t/city={city}/part-0.parquet", {"user": [{"life": {"age": age}}], "y": [age > 25]})
    prepared = prepare_table(spark, tmp_path, tmp_path / "t")
    found = columns_of(prepared)
    assert (found["city"].tolist(), found["user.life.age:bin"].tolist()) == ([2, 3, 0], [1, 3, 2])
    assert json.loads(prepared.read(prepared.schema.inputs[1].file)) == ["Bern", "St. Gallen"]
    assert len(set(found["SampleID"])) == 3


@pytest.mark.slow
def test_what_spark_wrote_is_read_as_spark_reads_it(spark, tmp_path):
    session = SparkSession(spark)
    rows = [[float(n * (n % 3 == 0 or column == 0)) for column in range(6)] + [n % 2] for n in range(40)]
    frame = VectorAssembler(inputCols=list("abcdef"), outputCol="v").transform(
        session.createDataFrame(rows, list("abcdefy"))
    )
    frame.select("v", "y").coalesce(1).write.parquet(str(tmp_path / "batch"))
    stream = session.readStream.schema(frame.select("v", "y").schema).parquet(str(tmp_path / "batch")).writeStream
    job = stream.trigger(availableNow=True).start(
        str(tmp_path / "out"), "parquet", checkpointLocation=str(tmp_path / "c")
    )
    job.awaitTermination()
    (written,) = (tmp_path / "out").glob("part-*")
    # As a failed task leaves one behind.
    written.with_name("part-00001-uncommitted.parquet").write_bytes(written.read_bytes())
    assert session.read.parquet(str(tmp_path / "out")).count() == 40

    (tmp_path / "out").rename(tmp_path / "moved")
    prepared = prepare_table(
        spark, tmp_path, tmp_path / "moved", inputs={"v": {"type": "vector", "standardise": False}}
    )
    np.testing.assert_array_equal(columns_of(prepared)["v"], np.array(rows)[:, :6])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "x,y\n" + "".join(f"{n % 20},a\n" for n in range(30)) + "3O,b\n",
            r"a\.csv, line 32: the column 'x' holds '3O'",
        ),
        ("a.csv", 'x,y\n"two\nlines",a\n\nb,\n', r"line 5: the column 'y' is empty\. Fill it in"),
        ("a.csv", "x,y\n1,a\n2,3,b\n", "line 3: the row has 3 fields"),
        ("a.csv", "x,x,y\n1,2,a\n", "has the column 'x' twice"),
        ("a.csv", "x,yy\n1,a\n2,b\n", "has no column 'y'. Did you mean 'yy'"),
        ("a.csv", "x,y\n1,Yes\n2,yes\n", "has both 'Yes' and 'yes'"),
        ("a.csv", "x,y\n1,low\n2,low.\n", "has both 'low' and 'low.'"),
        ("a.csv", "x,y\n1,a\n1,b\n", "no column to learn from.*'x' is constant"),
        ("a.jsonl", '{"x": 1, "y": "a"}\n{"x": 2, "y"\n', "line 2 is no JSON"),
        ("a.json", '[{"x": 1, "y": "a"}]', "no list around them"),
        ("a.orc", "ORC\0 cut short", "is no ORC file"),
        ("a.tfrecord.gz", gzip.compress(b"not records at all"), "row 0: it is no TFRecord"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_by_file_row_and_column(spark, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        prepare_table(spark, tmp_path, tmp_path / name)
