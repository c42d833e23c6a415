"""Which rows are held out, and which do not count in a score."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.data import SHARED, make_lmdb, make_text, needs_shared, pictures, sentences
from tests.support.preparing import images_of, prepare, recipe_of, scored_rows, sentences_of, table_of
from trainshed.data.giveaways import giveaways
from trainshed.data.shards.schema import SIDE
from trainshed.errors import InputError
from trainshed.stages.prepare.guards import refuse_unscored, split_warnings

CHANCE = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": CHANCE.normal(size=600).round(6),
        "town": CHANCE.choice(["Ulm", "Pau", None], 600),
        "patient": np.arange(600) % 30,
        "day": pd.date_range("2024-01-01", periods=200).repeat(3),
        "y": CHANCE.random(600) < 0.5,
    }
)


def prepared_from(spark, folder, rows, name="rows.csv", test=None, piece_bytes=2**24, **data):
    for file, some in {name: rows, "test.csv": test}.items():
        if some is not None:
            (some.to_parquet if file.endswith("parquet") else some.to_csv)(folder / file, index=False)
    data = {"train": folder / name, "test": None if test is None else folder / "test.csv", "label": "y"} | data
    keys = {"data": data, "model.builder": None}
    return prepare(spark, folder, keys, piece_bytes=piece_bytes), recipe_of(keys)


def rows_in(prepared, rows, split="validation"):
    return rows.iloc[[int(each.split(":")[-1]) for each in scored_rows(prepared, split)["SampleID"].to_pylist()]]


@pytest.mark.parametrize(
    ("keys", "share"),
    [
        ({}, 0.1),
        ({"model.builder": None, "data.test": "b"}, 0.1),
        ({"data.test": "b"}, 0),
        ({"data.test": "b", "data.split_by.time": "day"}, 0.1),
        ({"data.validation": "b"}, 0),
        ({"data.holdout": 0}, 0),
    ],
)
def test_a_tenth_is_held_out_unless_there_is_other_data_to_score(keys, share):
    assert recipe_of({"data": {"train": "a"}} | keys).holdout == share


@pytest.mark.parametrize("holdout", [None, 50])
def test_a_row_keeps_its_side_in_any_order_format_and_piece(spark, tmp_path, holdout):
    held = set(rows_in(prepared_from(spark, tmp_path, ROWS, holdout=holdout)[0], ROWS).x)
    assert len(held) == 50 if holdout else 40 < len(held) < 80
    other = ROWS.sample(frac=1, random_state=0)[ROWS.columns[::-1]].assign(y=lambda rows: ~rows.y)
    assert (
        set(rows_in(prepared_from(spark, tmp_path, other, "b.parquet", None, 8000, holdout=holdout)[0], other).x)
        == held
    )


def test_equal_rows_stay_together_and_in_one_block(spark, tmp_path):
    rows = pd.concat([ROWS] * 3)
    prepared = prepared_from(spark, tmp_path, rows)[0]
    held = rows_in(prepared, rows).assign(block=table_of(prepared, "validation")[SIDE].to_numpy())
    assert set(held.x.value_counts()) == {3}
    assert set(held.groupby("x").block.nunique()) == {1}


def test_rows_that_repeat_by_chance_lie_on_both_sides_and_all_test_rows_count(spark, tmp_path):
    rows = ROWS[["town", "patient", "y"]].assign(patient=ROWS.patient % 3)
    prepared = prepared_from(spark, tmp_path, rows, test=rows[:100])[0]
    assert (prepared.manifest.splits["test"].rows, prepared.manifest.seen) == (100, {})
    assert len(rows_in(prepared, rows).fillna("").groupby(["town", "patient"])) == 9


def test_test_rows_that_are_training_rows_do_not_count_but_keep_their_features(spark, tmp_path):
    prepared, _ = prepared_from(spark, tmp_path, ROWS[:500], test=ROWS[450:], holdout=0)
    assert prepared.manifest.seen == {"test": 50}
    assert list(rows_in(prepared, ROWS[450:], "test").x) == list(ROWS.x[500:])
    assert len(table_of(prepared.with_given_test(), "test")) == 150


def test_a_test_file_that_is_the_training_file_gives_no_score(spark, tmp_path):
    prepared, recipe = prepared_from(spark, tmp_path, ROWS, test=ROWS, holdout=0)
    assert list(split_warnings(prepared.manifest, recipe)) == [
        "All 600 test rows have been trained on, so there is no test score."
    ]
    with pytest.raises(InputError, match="gate needs one"):
        refuse_unscored(prepared.manifest, recipe_of({"data": {"train": "a", "test": "a"}, "gate.threshold": 1}))


@pytest.mark.parametrize("spelt", ["%Y-%m-%d", "%d.%m.%Y", "%s"])
def test_by_time_the_newest_rows_are_held_out(spark, tmp_path, spelt):
    rows = ROWS.sample(frac=1, random_state=0)
    written = rows.assign(day=rows.day.dt.strftime(spelt))
    prepared, recipe = prepared_from(
        spark, tmp_path, written, piece_bytes=5000, split_by={"time": "day"}, inputs={"x": "number"}
    )
    assert sorted(rows_in(prepared, rows).day) == list(ROWS.day[540:])
    assert list(split_warnings(prepared.manifest, recipe)) == []


def test_dates_that_are_split_at_random_are_named(spark, tmp_path):
    prepared, recipe = prepared_from(spark, tmp_path, ROWS)
    assert "data.split_by: {time: day}" in next(split_warnings(prepared.manifest, recipe))


def test_by_group_no_value_is_on_both_sides(spark, tmp_path):
    prepared, _ = prepared_from(spark, tmp_path, ROWS, split_by={"group": "Patient"}, exclude=["patient"])
    assert set(rows_in(prepared, ROWS).patient.value_counts()) == {20}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"split_by": {"time": "dya"}}, "data.split_by: .* has no column 'dya'. Did you mean 'day'"),
        ({"split_by": {"time": "town"}}, "holds neither dates nor numbers"),
        ({"split_by": {"time": "gappy"}}, "line 3: the column 'gappy' is empty"),
        ({"split_by": {"group": "same"}}, "more different values than 'same'"),
        ({"split_by": {"group": "town"}, "holdout": 0}, "there is none"),
        ({"split_by": {"group": "town", "time": "day"}}, "Remove one"),
        ({"holdout": 600}, "leaves none to train on"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(spark, tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        prepared_from(spark, tmp_path, ROWS.assign(same="a", gappy=ROWS.day.where(ROWS.index != 1)), **data)


def test_an_image_keeps_its_side_under_another_key(spark, tmp_path):
    images, labels = pictures(200)
    found = []
    for name, order in (("a", slice(None)), ("b", slice(None, None, -1))):
        keys = {"data": {"train": make_lmdb(tmp_path / name, images[order], labels[order])}}
        found.append(sorted(map(bytes, images_of(prepare(spark, tmp_path, keys), "validation")[0])))
    assert found[0] == found[1]


def test_an_image_is_known_by_its_bytes_and_not_by_its_path(spark, tmp_path):
    images = pictures(30)[0][..., 0]
    for split, some in (("train", images[:20]), ("test", images[17:])):
        (tmp_path / split).mkdir()
        for number, image in enumerate(some):
            Image.fromarray(image).save(tmp_path / split / f"{number}.png")
        rows = pd.DataFrame({"photo": [f"{n}.png" for n in range(len(some))], "y": np.arange(len(some)) % 2})
        rows.to_csv(tmp_path / split / "rows.csv", index=False)
    data = {split: tmp_path / split / "rows.csv" for split in ("train", "test")} | {
        "label": "y",
        "inputs": {"photo": "image"},
    }
    assert prepare(spark, tmp_path, {"data": data}).manifest.seen == {"test": 3}


def test_a_sentence_keeps_its_side_as_the_text_grows(spark, tmp_path):
    lines = [f"{line} and so on and so forth {n}" for n, line in enumerate(sentences(300))]
    found = []
    for name, some in (("a.txt", lines[100:]), ("b.txt", lines)):
        vocab = make_text(tmp_path / "vocab.txt", sorted({word for line in lines for word in line.split()}))
        keys = {"data": {"train": make_text(tmp_path / name, some), "vocab": vocab}}
        found.append(set(sentences_of(prepare(spark, tmp_path, keys), "validation")))
    assert found[0] == {each for each in found[1] if int(each.split()[-2]) >= 100}


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({}, None),
        ({"refund": np.where(ROWS.y, "paid", "none")}, "from 'refund'."),
        ({"y": ROWS.x * 3 + 7, "twice": ROWS.x}, "from 'x' and 'twice'."),
        ({"y": ROWS.x * 9 + ROWS.patient}, "from 'x' and 'patient'."),
        ({"y": ROWS.x + CHANCE.normal(size=600) / 3}, None),
    ],
)
def test_an_input_that_gives_the_label_away_is_named(spark, tmp_path, columns, named):
    found = list(giveaways(prepared_from(spark, tmp_path, ROWS.assign(**columns))[0]))
    assert [named in each for each in found] == [True] * bool(named), found


@needs_shared
def test_no_subject_of_parkinsons_is_on_both_sides(spark, tmp_path):
    file = SHARED / "parkinsons/updrs.csv"
    data = {"train": file, "label": "total_UPDRS", "split_by": {"group": "subject#"}}
    prepared, rows = prepare(spark, tmp_path, {"data": data}), pd.read_csv(file, sep="\t")
    train, held = (rows_in(prepared, rows, split)["subject#"] for split in ("train", "validation"))
    assert (len(train) + len(held), set(train) & set(held)) == (len(rows), set())
