import re

import pytest

from tests.support.preparing import recipe_of
from tests.support.tables import prepare_table, write_table
from trainshed.data.loader.row_sample import sample_rows
from trainshed.data.scores import headline_of, metrics_of, positive_class
from trainshed.data.slices import groups_of
from trainshed.errors import InputError
from trainshed.stages.evaluate_check import check_evaluate

ROWS = range(200)
COLUMNS = {
    "age": [None if n % 50 == 0 else 20 + n % 40 for n in ROWS],
    "rate": [n % 3 * 0.1 for n in ROWS],
    "day": [f"2026-01-{1 + n % 2:02}" for n in ROWS],
    "note": [f"a few words, number {n}" for n in ROWS],
    "same": ["x"] * 200,
    "price": [n * 1.5 for n in ROWS],
    "y": ["fraud" if n % 10 == 0 else "ok" for n in ROWS],
}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    file = write_table((folder := tmp_path_factory.mktemp("tables")) / "rows.csv", COLUMNS)
    return {label: prepare_table(spark, folder, file, label=label, holdout=10) for label in ("y", "price")}


def recipe_with(**evaluate):
    return recipe_of({"data.train": "x", "data.label": "y", "data.holdout": 10, "model": {}, "evaluate": evaluate})


@pytest.mark.parametrize(
    ("label", "evaluate", "message"),
    [
        ("price", {"threshold": 0.5}, "two classes, and 'price' is of the type number"),
        ("y", {"interval": 0.9}, "is a number, and 'y' has 2 classes"),
        ("price", {"interval": 0.9}, "needs 19 validation rows, and there are 10"),
        ("y", {"positive": "Fraude"}, "Did you mean 'fraud'?"),
        ("y", {"slices": "aeg"}, "Did you mean 'age'?"),
        ("y", {"slices": "note"}, "has no values to group the rows by"),
        ("y", {"slices": "same"}, "'same' is constant"),
        ("y", {"threshold": 80}, "80 is no threshold. Write a probability"),
        ("y", {"threshold": {"recall": 0.8, "precision": 0.5}}, "either 'recall' or 'precision'"),
        ("y", {"threshold": {"recal": 0.8}}, "Did you mean 'recall'?"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(tables, label, evaluate, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check_evaluate(recipe_with(**evaluate), tables[label].manifest)


def test_a_rare_class_is_the_positive_one_and_accuracy_is_not_the_headline(tables):
    manifest, label = tables["y"].manifest, tables["y"].schema.label
    assert positive_class(recipe_with(), manifest, label) == 0
    assert positive_class(recipe_with(positive="ok"), manifest, label) == 1
    assert {each.args["positive"] for each in metrics_of(recipe_with(threshold="f1"), manifest, label)} == {"fraud"}
    assert headline_of(recipe_with(), manifest, ["loss", "accuracy", "auc"]) == "auc"


def test_numbers_and_dates_are_sliced_by_their_own_values_or_by_quartiles(tables):
    prepared = tables["y"]
    sample = sample_rows(prepared, "train", 1000)
    found = {name: groups_of(prepared, sample, name, (), None) for name in ("age", "rate", "day")}
    assert [list(found[name]) for name in ("rate", "day")] == [["0", "0.1", "0.2"], ["2026-01-01", "2026-01-02"]]
    ages = [COLUMNS["age"][int(each.rpartition(":")[2])] for each in sample.ids.to_pylist()]
    assert found["age"].pop("(missing)").tolist() == [row for row, age in enumerate(ages) if age is None]
    assert len(found["age"]) == 4
    for name, rows in found["age"].items():
        low, high = map(int, name.split(" to "))
        assert rows.tolist() == [row for row, age in enumerate(ages) if age and low <= age <= high]
