"""CaffeOnSpark's sources, written by Spark and Hadoop themselves, and Caffe's label lists."""

import os
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import SparkSession

from tests.support.data import encoded, pictures, read_images
from tests.support.preparing import images_of, prepare, table_of
from trainshed.data.files.discovery import find_files
from trainshed.data.readers.sequencefile import SequenceFile, read_fields
from trainshed.errors import InputError

BGR, LABELS = pictures(30, (6, 5, 3))
NAMES = [f"é𝒳{number}" for number in range(30)]


def assert_is_the_data(prepared, names=NAMES):
    images, labels = images_of(prepared)
    np.testing.assert_array_equal(images, BGR)
    np.testing.assert_array_equal(labels, LABELS)
    assert table_of(prepared)["SampleID"].to_pylist() == names


def png(number):
    return encoded(BGR[number, ..., ::-1])


def java_key(spark, *fields):
    java = spark._jvm
    buffer = java.java.io.ByteArrayOutputStream()
    stream = java.java.io.ObjectOutputStream(buffer)
    stream.writeObject(getattr(java.scala, f"Tuple{len(fields)}")(*fields))
    stream.close()
    return bytes(buffer.toByteArray())


@pytest.fixture(scope="module")
def sequence_records(spark):
    return [
        (java_key(spark, NAMES[n], str(LABELS[n])), png(n))
        if n % 2
        else (java_key(spark, NAMES[n], str(LABELS[n]), 3, 6, 5, False), BGR[n].tobytes())
        for n in range(30)
    ]


def write_sequence_files(spark, records, folder, compression=None, codec="DefaultCodec"):
    prefix, writable = "mapreduce.output.fileoutputformat.compress", "org.apache.hadoop.io.BytesWritable"
    settings = {
        prefix: "true",
        f"{prefix}.type": compression,
        f"{prefix}.codec": f"org.apache.hadoop.io.compress.{codec}",
    }
    spark.parallelize(records, 2).saveAsNewAPIHadoopFile(
        f"file:{folder}",
        "org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat",
        writable,
        writable,
        conf=settings if compression else None,
    )
    return folder


@pytest.mark.parametrize("compression", [(), ("RECORD",), ("BLOCK",), ("BLOCK", "BZip2Codec")], ids=str)
def test_sequence_files(spark, sequence_records, tmp_path, compression):
    folder = write_sequence_files(spark, sequence_records, tmp_path / "data", *compression)
    assert_is_the_data(prepare(spark, tmp_path, {"data.train": folder, "data.order": "source"}))


def test_a_sequence_file_that_is_cut_short_names_the_record(spark, sequence_records, tmp_path):
    part = write_sequence_files(spark, sequence_records, tmp_path / "data") / "part-r-00000"
    os.truncate(part, part.stat().st_size - 5)
    with pytest.raises(InputError, match="part-r-00000, record 14 cannot be read"):
        read_images([SequenceFile(find_files("data.train", [str(part)])[0], 0)], tmp_path)


@given(st.data())
def test_a_damaged_key_raises_nothing_but_value_error(sequence_records, data):
    key = sequence_records[0][0]
    place = data.draw(st.integers(0, len(key) - 1))
    try:
        fields = read_fields(key[:place] + data.draw(st.binary(max_size=3)) + key[place + 1 :])
    except ValueError:
        return
    assert isinstance(fields, dict)


def test_dataframes_with_raw_and_encoded_rows_and_other_column_names(spark, tmp_path):
    rows = [(NAMES[n], str(LABELS[n]), png(n) if n % 2 else BGR[n].tobytes()) for n in range(30)]
    frame = SparkSession(spark).createDataFrame(spark.parallelize(rows, 2), "name string, Label string, data binary")
    frame.write.parquet(f"file:{tmp_path}/data")
    overrides = {"data.train": tmp_path / "data", "data.order": "source", "data.table.raw_shape": [6, 5, 3]}
    assert_is_the_data(prepare(spark, tmp_path, overrides | {"data.table.columns.id": "name"}))
    with pytest.raises(InputError, match="has no column 'pixels'; it has name, Label, data"):
        prepare(spark, tmp_path, overrides | {"data.table.columns.data": "pixels"})
    # Both files are bad, and the task of either may fail first.
    with pytest.raises(InputError, match=r"part-0000(0.*row 0 has the label 'é\D*0+'|1.*row 0 has the label 'é\D*15')"):
        prepare(spark, tmp_path, overrides | {"data.table.columns.label": "name"})


@pytest.mark.parametrize(("source", "encoding"), [("images", "utf-8-sig"), ("list.txt#root=images", "utf-16")])
def test_label_lists(spark, tmp_path, source, encoding):
    names = [f"my {name}.PNG" for name in NAMES]
    (tmp_path / "images").mkdir()
    for number, name in enumerate(names):
        (tmp_path / "images" / unicodedata.normalize("NFD", name)).write_bytes(png(number))
    listing = tmp_path / ("images/labels.txt" if source == "images" else "list.txt")
    listing.write_bytes(
        "\r\n\r\n".join(f"{name}\t{label} " for name, label in zip(names, LABELS, strict=True)).encode(encoding)
    )
    overrides = {"data.train": tmp_path / source, "data.order": "source", "transform.color": "bgr"}
    assert_is_the_data(prepare(spark, tmp_path, overrides), names)

    for line, message in (
        ("gone.png 1", "line 2: .*gone.png does not exist"),
        ("a.png 0.5", "line 2: '0.5' is no class"),
    ):
        listing.write_text(f"{names[0]} 0\n{line}")
        with pytest.raises(InputError, match=message):
            prepare(spark, tmp_path, overrides)
