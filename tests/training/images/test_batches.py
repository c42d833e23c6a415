"""Photographs from their sources, through prepare on Spark, to a worker's batches."""

import numpy as np
import pytest

from tests.support.data import encoded, make_lmdb, make_raw_lmdb, pictures
from tests.support.photographs import assert_close, class_folders, fitted_by_pillow, mixed_sizes, saved, scene
from tests.support.preparing import images_of, prepare, recipe_of, table_of
from tests.support.tables import prepare_table, write_table
from trainshed.data.catalog import catalog_inputs
from trainshed.data.readers.caffe_datum import Datum, encode_datum
from trainshed.data.shards.schema import MIXED_WITH
from trainshed.errors import InputError
from trainshed.training.images.batches import open_batches
from trainshed.training.parts.preprocessing import Preprocessing

SIZE = (16, 20)
FILES = mixed_sizes(24)
EVERYTHING = ["resized_crop", "flip", "color_jitter", "rand_augment", "mixup"]


def image(**options):
    return {"type": "image", "size": SIZE} | options


def settings(source, **options):
    return {"data.train": source, "data.inputs": {"image": image(**options)}, "train.batch_size": 6}


def scored(prepared, scratch, split="train"):
    recipe = recipe_of({"data.train": "x", "train.batch_size": 5})
    batches = list(open_batches(prepared, split, recipe, 0, 1, scratch).scoring(0, 1, ids=True))
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photographs") / "train", FILES)


@pytest.fixture(scope="module")
def prepared(spark, source):
    return prepare(spark, source.parent, settings(source) | {"transform.mean": "pixel"}, piece_bytes=16_000)


def test_class_folders_keep_their_jpegs_and_are_scored_as_pillow_fits_them(prepared, tmp_path):
    rows = scored(prepared, tmp_path)
    numbers = [int(name[-7:-4]) for name in rows["SampleID"]]
    assert (sorted(numbers), rows["label"].tolist()) == (list(range(24)), [n % 2 for n in numbers])
    expected = [fitted_by_pillow(FILES[n], SIZE) for n in numbers]
    assert_close(rows["image"], expected)
    assert_close(prepared.mean, np.mean(expected, 0), 0.001)
    assert set(table_of(prepared)["image"].to_pylist()) > {file for n, file in enumerate(FILES) if n % 5}


def test_a_samples_pixels_follow_from_the_seed_and_the_step_and_not_from_the_workers(prepared, source, tmp_path):
    def opened(rank=0, workers=1, seed=0):
        recipe = recipe_of(settings(source, augment=EVERYTHING) | {"seed": seed})
        return open_batches(prepared, "train", recipe, rank, workers, tmp_path)

    whole = opened().training(range(8))["image"]
    assert (whole.shape, whole.dtype) == ((8, 6, *SIZE, 3), np.uint8)
    # Two epochs: no image comes out the same twice.
    assert len({view.tobytes() for batch in whole for view in batch}) == 48
    late = opened(rank=2, workers=4)
    # A jump, a longer and a shorter read than the one before, and a jump back.
    for steps in (range(3, 4), range(4, 7), range(7, 8), range(1, 3)):
        np.testing.assert_array_equal(late.training(steps)["image"], whole[steps.start : steps.stop, 3:4])
    other = opened(seed=1).training(range(8))["image"]
    assert not {view.tobytes() for view in other[0]} & {view.tobytes() for batch in whole for view in batch}


def test_only_training_is_augmented_and_mixed(prepared, source, tmp_path):
    recipe = recipe_of(settings(source, augment=EVERYTHING))
    batch = next(open_batches(prepared, "train", recipe, 0, 1, tmp_path).scoring(0, 1))
    feed = Preprocessing(recipe, prepared)
    assert MIXED_WITH not in feed(batch, False)
    np.testing.assert_array_equal(feed(batch, False)["image"], scored(prepared, tmp_path)["image"][:6])
    assert MIXED_WITH in feed(batch | {"random": np.full((6, 4), 0.1, np.float32)}, True)


@pytest.mark.parametrize("is_table", [False, True])
def test_augment_is_no_part_of_the_fingerprint(source, tmp_path, is_table):
    table = {"data.train": write_table(tmp_path / "a.csv", {"image": ["a.jpg"], "y": [1]}), "data.label": "y"}

    def fingerprint(**options):
        recipe = recipe_of(settings(source, **options) | (table if is_table else {}))
        return catalog_inputs(recipe.data).fingerprint(recipe)

    assert fingerprint() == fingerprint(augment=["flip"]) == fingerprint(augment=EVERYTHING) != fingerprint(size=8)


def test_an_lmdb_of_files_and_raw_records_gives_upright_rgb(spark, tmp_path):
    files = [FILES[1], FILES[0], saved(scene(30, 50), orientation=6), saved(scene(33, 21), "PNG")]
    records = [Datum(data=file, encoded=True, label=n % 2).SerializeToString() for n, file in enumerate(files[:3])]
    lmdb = make_raw_lmdb(tmp_path / "train", [*records, encode_datum(np.asarray(scene(33, 21))[..., ::-1], 1)])
    prepared = prepare(spark, tmp_path, settings(lmdb) | {"data.order": "source"})
    assert_close(scored(prepared, tmp_path)["image"], [fitted_by_pillow(file, SIZE) for file in files], 4)
    assert table_of(prepared)["image"][0].as_py() == files[0]


def test_small_images_of_the_models_size_stay_pixels_and_are_augmented_too(spark, tmp_path):
    images, labels = pictures(6, (*SIZE, 3))
    keys = settings(make_lmdb(tmp_path / "train", images, labels), augment=["flip"])
    prepared = prepare(spark, tmp_path, keys | {"data.test": make_lmdb(tmp_path / "test", images[:, 2:], labels)})
    rgb = images[..., ::-1]
    assert {each.tobytes() for each in images_of(prepared)[0]} == {each.tobytes() for each in rgb}
    assert_close(images_of(prepared, "test")[0][0], fitted_by_pillow(encoded(rgb[0, 2:]), SIZE), 0)
    views = open_batches(prepared, "train", recipe_of(keys), 0, 1, tmp_path).training(range(20))["image"]
    expected = {each.tobytes() for each in (*rgb, *rgb[:, :, ::-1])}
    assert {view.tobytes() for batch in views for view in batch} == expected


def test_float_records_stay_pixels_and_cannot_be_augmented(spark, tmp_path):
    images, labels = pictures(4, (9, 9, 3))
    keys = settings(make_lmdb(tmp_path / "train", images / np.float32(255), labels), augment=["flip"])
    prepared = prepare(spark, tmp_path, keys)
    assert images_of(prepared)[0].mean() == pytest.approx(images.mean() / 255, abs=0.01)
    with pytest.raises(InputError, match=r"data.inputs.image.augment is for .* 3 channels of float32"):
        open_batches(prepared, "train", recipe_of(keys), 0, 1, tmp_path)


def test_a_table_with_bytes_paths_and_missing_cells_is_cut_into_shards_by_its_real_bytes(spark, source, tmp_path):
    paths = sorted(map(str, source.glob("*/*")), key=lambda path: path[-7:])
    columns = {"id": range(72), "front": [None, *FILES[1:]] * 3, "back": paths * 3, "y": ["a", "b"] * 36}
    inputs = {"front": image(augment=["resized_crop"]), "back": image(size=2, color="grey", augment=["resized_crop"])}
    columns["place"], inputs["place"] = range(72), "number"
    table, limit = write_table(tmp_path / "a.parquet", columns), 50_000
    prepared = prepare_table(spark, tmp_path, table, piece_bytes=limit, inputs=inputs, order="shuffled", holdout=0.2)
    sizes = [shard.size for shard in prepared.manifest.splits["train"].shards]
    assert limit / 3 < np.median(sizes) <= max(sizes) < 1.5 * limit
    assert "augment" not in prepared.schema.model_dump_json()
    train, held = scored(prepared, tmp_path), scored(prepared, tmp_path, "validation")
    rows = {key: np.concatenate([train[key], held[key]]) for key in train}
    numbers = rows["SampleID"].astype(int)
    assert sorted(numbers) == list(range(72))
    assert_close(rows["image"], [fitted_by_pillow(FILES[n % 24], SIZE) * bool(n % 24) for n in numbers])
    assert_close(rows["input1"], [fitted_by_pillow(FILES[n % 24], (2, 2), "L") for n in numbers], 2)


def test_a_broken_photograph_is_refused_with_its_file_and_row(spark, tmp_path):
    # Beyond the rows that are sampled, and the first few that are encoded together.
    files = FILES * 4
    files[70] = FILES[1][:-200]
    table = write_table(tmp_path / "a.parquet", {"photo": files, "y": ["a", "b"] * 48})
    with pytest.raises(InputError, match=r"a.parquet, row 70: the column 'photo' is a damaged image"):
        prepare_table(spark, tmp_path, table, inputs={"photo": image()})
    with pytest.raises(InputError, match=r"class0/070.jpg is a damaged image"):
        prepare(spark, tmp_path, settings(class_folders(tmp_path / "train", files)))
