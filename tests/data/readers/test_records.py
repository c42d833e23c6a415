"""Property tests of the readers of JSON lines, TFRecords and LMDBs."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import make_lmdb, pictures, read_images
from trainshed.config.data import Csv
from trainshed.data.files.discovery import find_files
from trainshed.data.readers.lmdb import key_ranges
from trainshed.data.readers.rows import BLANK, ReadOptions
from trainshed.data.tables.reading import READERS
from trainshed.errors import InputError

rows = st.lists(
    st.fixed_dictionaries({"n": st.integers(-(2**63), 2**63 - 1), "text": st.text('a "é\n\u2028', min_size=1)}),
    min_size=1,
    max_size=8,
)


def read(kind, path, piece_bytes):
    reading = ReadOptions(None, (), Csv(), piece_bytes)
    pieces = READERS["table"][kind](find_files("data", [str(path)])[0], reading, path.parent)
    rows = [row for piece in pieces for table in piece.batches(reading, path.parent) for row in table.to_pylist()]
    return [row for row in rows if not row.get(BLANK)]


@given(rows, st.booleans(), st.sampled_from(["\n", "\r\n", "\n\n"]), st.integers(1, 200))
def test_json_lines_read_back_wherever_they_are_cut(tmp_path, rows, escaped, end, size):
    (tmp_path / "t.jsonl").write_bytes(end.join(json.dumps(row, ensure_ascii=escaped) for row in rows).encode())
    assert [{"n": row["n"], "text": row["text"]} for row in read("jsonl", tmp_path / "t.jsonl", size)] == rows


@given(rows, st.integers(1, 200), st.data())
def test_tensorflows_records_read_back_and_any_damage_is_refused(tmp_path, rows, size, data):
    path = tmp_path / "t.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            example.features.feature["n"].int64_list.value.append(row["n"])
            writer.write(example.SerializeToString())
    assert np.ravel([row["n"] for row in read("tfrecord", path, size)]).tolist() == [row["n"] for row in rows]
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"t\.tfrecord"):
        read("tfrecord", path, size)


@settings(max_examples=10)
@given(st.integers(1, 60), st.integers(200, 20_000))
def test_an_lmdbs_ranges_hold_each_record_once(tmp_path_factory, count, size):
    folder, (images, labels) = tmp_path_factory.mktemp("lmdb"), pictures(count)
    file = find_files("data", [str(make_lmdb(folder / "train", images, labels))])[0]
    found = [pixels for pixels, _ in read_images(key_ranges(file, size, folder), folder)]
    np.testing.assert_array_equal(found, images)
