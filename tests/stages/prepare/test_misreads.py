"""Files that invite a misreading give the values that were meant, or a message that names the cause."""

import json
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest

from tests.support.preparing import prepare, recipe_of
from tests.support.tables import columns_of, prepare_table, types_of, write_table
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.stages.plan import make_plan
from trainshed.store import Location


def table(cells, gap=",", labels=("grün", "weiß")):
    return f"x{gap}y\n" + "".join(f"{cell}{gap}{labels[n % len(labels)]}\n" for n, cell in enumerate(cells))


@pytest.fixture
def prepared(spark, tmp_path):
    def of(files, **data):
        for name, content in (files if isinstance(files, dict) else {"train.csv": files}).items():
            (tmp_path / "in").mkdir(exist_ok=True)
            (tmp_path / "in" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return prepare_table(spark, tmp_path, tmp_path / "in", **data)

    return of


def values_of(prepared):
    fitted = prepared.schema.inputs[0].fitted
    return columns_of(prepared)["x"][:, 0].astype(float) * fitted["std"] + fitted["mean"]


def day(*date):
    return datetime(*date, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "gap", "data", "meant"),
    [
        (["12.500", "950", "40.000"], ";", {"csv": {"decimal": "comma"}}, [12_500, 950, 40_000]),
        (["3/24/55", "7/4/68", "1/2/90"], ",", {}, [day(1955, 3, 24), day(1968, 7, 4), day(1990, 1, 2)]),
        (["25-07-17", "25-02-24", "26-01-30"], ",", {"csv": {"dates": "year_first"}}, [day(2025, 7, 17)]),
        (["20141013T000000", "20150225T000000"], ",", {}, [day(2014, 10, 13), day(2015, 2, 25)]),
        (["1772582400", "1772668800"], ",", {"inputs": {"x": "datetime"}}, [day(2026, 3, 4), day(2026, 3, 5)]),
        (["46085", "46086"], ",", {"inputs": {"x": "datetime"}}, [day(2026, 3, 4), day(2026, 3, 5)]),
        (["0.5", "inf", "2.5", "-inf"], ",", {}, [0.5, 2.5, 2.5, 0.5]),
    ],
)
def test_cells_get_the_values_that_were_meant(prepared, cells, gap, data, meant):
    found = values_of(prepared(table(cells * 10, gap), **data))
    np.testing.assert_allclose(found[: len(meant)], meant, rtol=1e-6)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (table(["12.500", "950", "40.000"] * 9, ";"), "'12.500', which can be read in two ways.*data.csv.decimal"),
        (table(["25-07-17", "25-02-24", "26-01-30"] * 9), "two ways.*data.csv.dates to day_first or year_first"),
        (table([*(f"{n}.5" for n in range(300)), "<0.1", "tbd", "n.d.", "x"]), "line 302: the column 'x' holds '<0.1'"),
        (table(["Zürich", "Bern"] * 9).encode() + b"Caf\xe9,weiss\n", "line 20 is not UTF-8.*data.encoding"),
        (table("abc" * 9, labels=("Y", "N", "y")), "has both 'Y' and 'y'"),
        (table("abc" * 9, labels=("yes", "no", "?")), r"the class '\?', which looks like no label"),
        ({"a.csv": table("abc" * 9), "b.jsonl": '{"x": "a", "y": "grün"}\n'}, "b.jsonl"),
        ({"a.csv": table("abc" * 9), "b.csv": "x,later,y\na,1,grün\nb,2,weiß\n"}, "a.csv has no column 'later'"),
    ],
    ids=["thousands", "year first", "odd cells", "stray byte", "Y and y", "no label", "two formats", "later column"],
)
def test_what_is_in_doubt_is_refused_with_its_cause(prepared, files, message):
    with pytest.raises(InputError, match=message):
        prepared(files)


@pytest.mark.parametrize(
    ("files", "data", "rows", "types"),
    [
        (table("abc" * 10) * 2, {}, 60, {"x": "category"}),
        (table(["a", f'"{"," * 40_000}"', "b", "a"]), {}, 4, {"x": "category"}),
        (",,grün\n1,,weiß\n" + "2,a,grün\n3,b,weiß\n" * 9, {"csv": {"names": ["n", "x", "y"]}}, 20, None),
        (
            {"a.jsonl": "".join(json.dumps({["Age", "age"][n % 2]: n % 7, "y": n % 3}) + "\n" for n in range(30))},
            {},
            30,
            {"Age": "number"},
        ),
    ],
    ids=["repeated header", "many commas", "sparse first rows", "Age and age"],
)
def test_no_row_or_column_is_lost_or_made_up(prepared, files, data, rows, types):
    found = prepared(files, **data)
    assert found.manifest.splits["train"].rows == rows
    assert types_of(found) == (types or {"n": "number", "x": "category"})


def test_the_builder_decides_nothing_about_the_prepared_data(spark, tmp_path):
    file = write_table(tmp_path / "train.csv", {"x": range(40), "town": list("ab") * 20, "y": [1.5, 2.5] * 20})
    data = {"data.train": file, "data.label": "y", "data.holdout": 0.25}
    folders = {prepare(spark, tmp_path, data | {"model": model}).folder.uri for model in ({}, {"builder": "mlp"})}
    assert len(folders) == 1


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"data.vocab_size": 50}, "data.vocab_size has no effect"),
        ({"data.text.lowercase": True}, "data.text has no effect"),
        ({"data.classes": 3}, "data.classes has no effect"),
        ({"transform.scale": 0.5}, "transform applies to a table with one image column"),
    ],
)
def test_a_key_that_a_table_would_ignore_is_refused(spark, tmp_path, keys, named):
    file = write_table(tmp_path / "train.csv", {"x": [n % 7 for n in range(40)], "y": [0, 1] * 20})
    keys = {"data.train": file, "data.label": "y", "model.builder": "mlp"} | keys
    planning = partial(make_plan, recipe_of(keys), load_target("local"), Location(str(tmp_path / "store")), "a", 1)
    with pytest.raises(InputError, match=named):
        planning() and prepare(spark, tmp_path, keys)
