import os
import shutil
import tarfile

import numpy as np
import pytest

from tests.support.data import (
    SHARED,
    encoded,
    make_idx,
    make_image_folder,
    make_lmdb,
    make_raw_lmdb,
    needs_shared,
    pictures,
)
from tests.support.preparing import images_of, prepare, table_of
from trainshed.data.readers.caffe_datum import Datum, encode_datum
from trainshed.data.readers.lmdb import key_ranges
from trainshed.data.tables.reading import READERS
from trainshed.errors import InputError
from trainshed.store import Location

IMAGES, LABELS = pictures(200, (6, 5, 1))


def make_tar(folder, images, labels):
    with tarfile.open(f"{folder}.tar.gz", "w:gz") as archive:
        archive.add(make_image_folder(folder, images, labels), "./wrapper")
    return f"{folder}.tar.gz"


@pytest.mark.parametrize("make", [make_lmdb, make_idx, make_image_folder, make_tar])
def test_every_format_gives_the_same_shuffled_records(spark, tmp_path, make):
    source = make(tmp_path / "data", IMAGES, LABELS)
    prepared = prepare(
        spark, tmp_path, {"data.train": source, "data.holdout": 20}, piece_bytes=12_000 if make is make_lmdb else 6000
    )
    numbers = {}
    for split in ("train", "validation"):
        numbers[split] = [int(name.split("/")[-1][:8]) for name in table_of(prepared, split)["SampleID"].to_pylist()]
        images, labels = images_of(prepared, split)
        np.testing.assert_array_equal(images, IMAGES[numbers[split]])
        np.testing.assert_array_equal(labels, LABELS[numbers[split]])
        assert prepared.manifest.splits[split].class_counts["label"] == dict(enumerate(np.bincount(labels)))
        assert set(labels[:20]) == {0, 1, 2, 3}
    assert sorted(numbers["train"] + numbers["validation"]) == list(range(200))
    assert len(numbers["validation"]) == 20
    np.testing.assert_allclose(prepared.mean, IMAGES[numbers["train"]].mean(0), rtol=1e-6)


def test_source_order_keeps_key_order_over_many_ranges_and_several_lmdbs(spark, tmp_path):
    images, labels = pictures(90, (20, 20, 3))
    sources = [
        make_lmdb(tmp_path / "a", images[:60], labels[:60]),
        make_lmdb(tmp_path / "b", images[60:], labels[60:]) / "data.mdb",
    ]
    prepared = prepare(spark, tmp_path, {"data.train": sources, "data.order": "source"}, piece_bytes=40_000)
    assert len(prepared.manifest.splits["train"].shards) > 3
    np.testing.assert_array_equal(images_of(prepared)[0], images)
    assert len(set(table_of(prepared)["SampleID"].to_pylist())) == 90


def test_encoded_datums_are_bgr_and_test_images_are_brought_into_line(spark, tmp_path):
    rgb, labels = pictures(4, (6, 5, 3))
    records = [
        Datum(data=encoded(image), label=label, encoded=True).SerializeToString()
        for image, label in zip(rgb, labels, strict=True)
    ]
    records.append(Datum(data=encoded(IMAGES[0]), label=0, encoded=True).SerializeToString())
    (tmp_path / "test/2").mkdir(parents=True)
    (tmp_path / "test/2/A.PNG").write_bytes(encoded(rgb[2], mode="RGBA"))
    overrides = {"data.train": make_raw_lmdb(tmp_path / "train", records), "data.test": tmp_path / "test"}
    prepared = prepare(spark, tmp_path, overrides | {"data.order": "source"})
    np.testing.assert_array_equal(images_of(prepared)[0], [*rgb[..., ::-1], IMAGES[0].repeat(3, -1)])
    images, labels = images_of(prepared, "test")
    np.testing.assert_array_equal(images, rgb[2:3, ..., ::-1])
    assert list(labels) == [2]


def test_float_datums_of_mixed_sizes_are_resized(spark, tmp_path):
    records = [encode_datum(np.full((size, size + 1, 2), size - 4.5, np.float32), size) for size in (3, 4, 9)]
    overrides = {"data.train": make_raw_lmdb(tmp_path / "train", records), "transform.resize": [4, 6]}
    prepared = prepare(spark, tmp_path, overrides | {"data.order": "source"})
    np.testing.assert_allclose(
        images_of(prepared)[0], np.broadcast_to(np.reshape([-1.5, -0.5, 4.5], (3, 1, 1, 1)), (3, 4, 6, 2))
    )
    assert prepared.schema.label.column.size == 10


@needs_shared
def test_the_mean_of_an_lmdb_from_caffe_is_caffes(spark, tmp_path):
    folder = SHARED / "lmdb" / "minicaffe"
    prepared = prepare(spark, tmp_path, {"data.train": folder / "train_lmdb"})
    caffes = np.frombuffer((folder / "coiss384Mean.binaryproto").read_bytes()[-3072 * 4 :], "<f4").reshape(3, 32, 32)
    np.testing.assert_allclose(prepared.mean, caffes.transpose(1, 2, 0), atol=1e-4)
    assert prepared.manifest.splits["train"].rows == 380


def cut_short(path, keep=0.6):
    os.truncate(path, int(os.path.getsize(path) * keep))
    return {"data.train": path}


def truncated_lmdb(folder):
    return cut_short(make_lmdb(folder, *pictures(40, (40, 40, 3))) / "data.mdb")


def truncated_idx(folder):
    return cut_short(make_idx(folder, IMAGES, LABELS))


def tar_cut_between_members(folder):
    with tarfile.open(f"{folder}.tar", "w") as archive:
        archive.add(make_image_folder(folder, IMAGES[::10], LABELS[::10]), "data")
    with tarfile.open(f"{folder}.tar") as archive:
        os.truncate(archive.name, archive.getmembers()[15].offset)
    return {"data.train": f"{folder}.tar"}


def empty_lmdb(folder):
    return {"data.train": make_raw_lmdb(folder, [])}


def not_an_lmdb(folder):
    folder.mkdir()
    (folder / "data.mdb").write_bytes(b"junk" * 5000)
    return {"data.train": folder}


def too_few_labels(folder):
    return {"data.train": make_idx(folder, IMAGES, LABELS[:-1])}


def mixed_shapes(folder):
    return {"data.train": make_lmdb(folder, [*IMAGES[:7], IMAGES[7, :4]], LABELS)}


def other_test_shape(folder):
    return {"data.train": make_lmdb(folder, IMAGES, LABELS), "data.test": make_lmdb(folder.parent / "t", *pictures(4))}


def label_beyond_classes(folder):
    return {"data.train": make_lmdb(folder, IMAGES, LABELS), "data.classes": 3}


def negative_label(folder):
    return {"data.train": make_lmdb(folder, IMAGES[:3], [0, -1, 1])}


def unseen_test_label(folder):
    return {
        "data.train": make_lmdb(folder, IMAGES, LABELS),
        "data.test": make_lmdb(folder.parent / "t", IMAGES[:2], [1, 4]),
    }


def broken_image(folder):
    return cut_short(make_image_folder(folder, IMAGES[::50], LABELS[::50]) / "class2/00000002.png") | {
        "data.train": folder
    }


def train_and_test_together(folder):
    shutil.copytree(make_image_folder(folder / "train", IMAGES[::50], LABELS[::50]), folder / "test")
    return {"data.train": folder}


def stray_image(folder):
    (make_image_folder(folder, IMAGES[::50], LABELS[::50]) / "stray.png").write_bytes(encoded(IMAGES[0]))
    return {"data.train": folder}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (truncated_lmdb, "data.mdb is no LMDB, or is damaged or cut short"),
        (not_an_lmdb, "data.mdb is no LMDB"),
        (empty_lmdb, "data is empty"),
        (truncated_idx, "ubyte.gz is damaged or cut short"),
        (tar_cut_between_members, "data.tar is damaged or cut short"),
        (too_few_labels, "has 200 images but 199 labels"),
        (mixed_shapes, r"record '00000007' has the shape 4x5x1, and most training images 6x5x1. Set transform.resize"),
        (other_test_shape, "t/data.mdb, record '00000000' has the shape 8x8x1"),
        (label_beyond_classes, "record '00000150' has the label 3, outside the classes 0 to 2"),
        (negative_label, "record '00000001' has the label -1"),
        (unseen_test_label, "t/data.mdb, record '00000001' has the label 4"),
        (broken_image, "class2/00000002.png is a damaged image"),
        (train_and_test_together, "one class in two folders"),
        (stray_image, "stray.png lies beside the class folders"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_bad_images_are_refused_and_leave_nothing(spark, tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        prepare(spark, tmp_path, make(tmp_path / "data"))
    assert Location(str(tmp_path / "store")).walk() == []


@pytest.mark.parametrize(("shape", "color"), [((5, 7, 3), "rgb"), ((48, 40, 3), "auto"), ((8, 8, 1), "bgr")])
def test_shuffling_a_raw_lmdb_by_places_gives_what_decoding_it_does(spark, tmp_path, monkeypatch, shape, color):
    settings = {"data.train": make_lmdb(tmp_path / "lmdb", *pictures(200, shape)), "data.holdout": 20}
    settings["transform.color"] = color
    by_places = prepare(spark, tmp_path / "one", settings, piece_bytes=60 * np.prod(shape).item())
    monkeypatch.setitem(READERS["images"], "lmdb", lambda file, reading, scratch: key_ranges(file, 2**20, scratch))
    decoded = prepare(spark, tmp_path / "two", settings)
    assert len(by_places.manifest.splits["train"].shards) > 2
    for split in ("train", "validation"):
        assert table_of(by_places, split).equals(table_of(decoded, split))
    np.testing.assert_array_equal(by_places.mean, decoded.mean)
