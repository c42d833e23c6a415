"""Data that would give a green run with a wrong model."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.data import make_image_folder, make_lmdb, make_text, pictures
from tests.support.photographs import class_folders, mixed_sizes, saved
from tests.support.preparing import images_of, prepare, recipe_of, table_of
from trainshed.config.target import load_target
from trainshed.data.shards.schema import class_lines
from trainshed.errors import InputError
from trainshed.stages.plan import check_plan
from trainshed.stages.prepare.guards import label_warnings, refuse_useless


def table(file, **columns):
    pd.DataFrame(columns).to_csv(file, index=False)
    return file


def warnings_of(prepared, keys):
    return "\n".join([*prepared.manifest.warnings, *label_warnings(prepared.manifest, recipe_of(keys).data)])


@pytest.mark.parametrize(
    ("columns", "kind", "message"),
    [
        ({"x": range(40), "y": "a"}, "auto", "all 40 training rows have the one class 'a' in 'y'"),
        ({"x": range(40), "y": 2.5}, "number", "all 40 training rows have the same value in 'y'"),
        ({"x": 1, "y": ["a", "b"] * 20}, "auto", "all 40 training rows have the same inputs"),
    ],
)
def test_a_table_that_can_teach_nothing_is_refused(spark, tmp_path, columns, kind, message):
    keys = {"data.train": table(tmp_path / "t.csv", **columns), "data.label": {"y": kind}, "data.features": "x"}
    with pytest.raises(InputError, match=message):
        refuse_useless(prepare(spark, tmp_path, keys, piece_bytes=200).manifest, recipe_of(keys).data)


def test_shards_that_are_each_constant_can_still_teach(spark, tmp_path):
    images, labels = np.repeat(pictures(2)[0], 4, axis=0), np.repeat([0, 1], 4)
    keys = {"data.train": make_lmdb(tmp_path / "lmdb", images, labels), "data.order": "source"}
    train = prepare(spark, tmp_path, keys, piece_bytes=44).manifest.splits["train"]
    assert (len(train.shards), train.constant) == (8, [])


def test_a_model_that_uses_no_labels_may_have_one_class(spark, tmp_path):
    keys = {"data.train": make_lmdb(tmp_path / "lmdb", pictures(8)[0], np.zeros(8, int))}
    manifest = prepare(spark, tmp_path, keys).manifest
    refuse_useless(manifest, recipe_of(keys | {"data.classes": "any"}).data)
    with pytest.raises(InputError, match="the one class 0"):
        refuse_useless(manifest, recipe_of(keys).data)


def test_leaks_blank_images_and_disagreeing_classes_are_counted_also_on_reuse(spark, tmp_path):
    images, labels = pictures(90, (6, 6, 3))[0], np.arange(90) % 3
    images[:4] = (9, 0, 200)
    test = np.concatenate([images[6:9], pictures(120, (6, 6, 3))[0][90:] ^ 1])
    keys = {"data.train": make_lmdb(tmp_path / "train", images, labels), "data.classes": 5}
    keys["data.test"] = make_lmdb(tmp_path / "test", test, np.array([0, 1, 0, 4, 1, *[0, 1] * 14]))
    for _ in range(2):
        prepared = prepare(spark, tmp_path, keys, piece_bytes=4000)
        assert prepared.manifest.seen == {"test": 3}
        assert warnings_of(prepared, keys).splitlines() == [
            "4 of 120 images are of one colour all over, or are missing.",
            "1 of 30 test rows have classes that no training row has: 4.",
            "The test data lacks 1 of the 3 classes of the training data: 2. Its scores say nothing of those.",
        ]


def test_blank_and_repeated_photographs_are_counted(spark, tmp_path):
    files = [*mixed_sizes(6), saved(Image.new("RGB", (50, 40), "red"), "PNG")]
    keys = {"data.train": class_folders(tmp_path / "train", files), "data.inputs": {"image": "image"}}
    prepared = prepare(spark, tmp_path, keys | {"data.test": class_folders(tmp_path / "t", files[:2])})
    assert "1 of 7 images are of one colour" in warnings_of(prepared, keys)
    assert prepared.manifest.seen == {"test": 2}


def test_another_encoding_is_refused_from_a_task_and_the_key_settles_it(spark, tmp_path):
    (tmp_path / "train.txt").write_bytes(("a b\nb a\n" * 99 + "Привет мир\n").encode("cp1251"))
    keys = {"data.train": tmp_path / "train.txt", "data.test": make_text(tmp_path / "test.txt", ["a b", "a a"])}
    with pytest.raises(InputError, match=r"train\.txt, line 199 is not UTF-8"):
        prepare(spark, tmp_path, keys, piece_bytes=300)
    named = prepare(spark, tmp_path, keys | {"data.encoding": "cp1251"})
    assert "мир" in named.vocabulary


def test_numbered_folders_and_a_list_mean_the_same_classes(spark, tmp_path):
    for number, image in enumerate(pictures(3, (4, 4, 3))[0], start=1):
        (tmp_path / f"train/{number:02d}").mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / f"train/{number:02d}/a.png")
    keys = {"data.train": tmp_path / "train", "data.test": tmp_path / "test.txt"}
    (tmp_path / "test.txt").write_text("train/01/a.png 1\ntrain/02/a.png 2\n")
    assert images_of(prepare(spark, tmp_path, keys), "test")[1].tolist() == [0, 1]
    (tmp_path / "test.txt").write_text("train/01/a.png 0\ntrain/02/a.png 1\n")
    with pytest.raises(InputError, match=r"01/a\.png has the class '0', which the training data lacks"):
        prepare(spark, tmp_path, keys)


def test_a_lists_class_names_are_those_of_folders(spark, tmp_path):
    folder = class_folders(tmp_path / "test", mixed_sizes(2))
    (tmp_path / "train.csv").write_text("file,kind\ntest/class1/001.jpg,class1\ntest/class0/000.png,class0\n")
    keys = {"data.train": tmp_path / "train.csv", "data.test": folder, "transform.resize": 4, "data.order": "source"}
    prepared = prepare(spark, tmp_path, keys)
    assert prepared.schema.label.column.names == ("class0", "class1")
    assert [images_of(prepared, split)[1].tolist() for split in ("train", "test")] == [[1, 0], [0, 1]]


def test_classes_that_differ_only_in_case_leave_doubt(spark, tmp_path):
    (tmp_path / "train.txt").write_text("class0/000.png Cat\nclass1/001.jpg cat\n")
    class_folders(tmp_path, mixed_sizes(2))
    keys = {"data.train": tmp_path / "train.txt", "transform.resize": 4}
    with pytest.raises(InputError, match="has both 'Cat' and 'cat'"):
        prepare(spark, tmp_path, keys)
    declared = prepare(spark, tmp_path, keys | {"data.label": {"label": "class"}, "data.format": "images"})
    assert declared.schema.label.column.names == ("Cat", "cat")


def test_nested_folders_leave_doubt(spark, tmp_path):
    for kind in ("cats", "dogs"):
        make_image_folder(tmp_path / "pets" / kind, *pictures(6))
        for year in (tmp_path / "pets" / kind).iterdir():
            year.rename(year.with_name(kind + year.name))
    with pytest.raises(InputError, match="whether its 8 innermost folders are the classes"):
        prepare(spark, tmp_path, {"data.train": tmp_path / "pets"})
    assert prepare(spark, tmp_path, {"data.train": tmp_path / "pets/*/*/*"}).schema.label.column.size == 8


@pytest.mark.parametrize("source", ["builder", "photographs", "table"])
def test_float_and_16_bit_images_keep_their_values_beside_8_bit_ones(spark, tmp_path, source):
    values = np.arange(16).reshape(4, 4)
    kinds = [(values / 32).astype("float32"), values.astype("uint16"), values.astype("uint8")]
    folder = class_folders(tmp_path / "train", [saved(Image.fromarray(each), "TIFF") for each in kinds])
    keys = {"data.train": folder, "data.order": "source"} | ({} if source == "builder" else {"model.builder": None})
    if source == "table":
        listing = table(tmp_path / "t.csv", photo=sorted(folder.glob("*/*")), y=list("aab"))
        keys |= {"data.train": listing, "data.label": "y"}
    stored = table_of(prepare(spark, tmp_path, keys))["image"].to_pylist()
    np.testing.assert_array_equal(stored, [values.ravel() / divisor for divisor in (32, 1, 256)])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train.steps": 0}, "train.steps is 0 and there are no weights"),
        ({"transform.resize": 100_000}, "transform.resize is 100000x100000"),
        ({"data.inputs": {"image": {"type": "image", "size": 8000}}, "train.batch_size": 10**4}, "would take .* GiB"),
    ],
)
def test_the_plan_refuses(keys, message):
    with pytest.raises(InputError, match=message):
        check_plan(recipe_of({"data.train": "photos"} | keys), load_target("local"), 2)


def test_a_line_break_in_a_name_adds_no_class():
    assert class_lines(["a", "b\nc", "d\r\ne\u2028f"]).splitlines() == ["a", r"b\nc", r"d\ne\nf"]
