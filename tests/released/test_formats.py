"""A later release may add settings and change one kind of record without touching what is stored."""

import importlib
import json
import pkgutil

import pytest

import trainshed
from tests.support.data import make_lmdb, make_text, pictures
from tests.support.preparing import recipe_of
from tests.support.projects import table_recipe
from trainshed.data.catalog import catalog_inputs
from trainshed.data.plan import DataPlan
from trainshed.errors import InputError
from trainshed.runs.result import Trials
from trainshed.runs.serving import Serving
from trainshed.store import Location
from trainshed.store.records import Versioned, read_record


def settings_for(kind, folder):
    if kind == "table":
        return {"data": table_recipe(folder)["data"]}
    source = make_text(folder / "a.txt", ["a b"]) if kind == "text" else make_lmdb(folder / "lmdb", *pictures(4))
    return {"data.train": source}


@pytest.mark.parametrize("kind", ["text", "table", "images"])
def test_a_new_setting_changes_the_fingerprint_only_once_it_is_set(tmp_path, kind):
    class Later(DataPlan):
        added: int = 1

    recipe = recipe_of(settings_for(kind, tmp_path))
    plan = catalog_inputs(recipe.data).plan(recipe)
    assert plan.settings({}) == Later(**dict(plan)).settings({}) == Later(**dict(plan), added=1).settings({})
    assert Later(**dict(plan), added=2).settings({}) != plan.settings({})


def test_a_stored_recipe_keeps_its_meaning_without_the_keys_that_are_gone():
    data = {"train": "t.parquet", "label": "y", "task": "regression", "table": {"columns": {"id": "key"}}}
    train = {"steps": 1, "metrics": [{"name": "own:word_error"}, {"name": "own:gain"}, {"name": "mae"}]}
    stored = {"format": 1, "recipe": {"name": "old", "data": data, "train": train}, "gives_probabilities": []}
    recipe = Serving.model_validate(stored).recipe
    assert (recipe.data.labels["y"].type, recipe.data.id, recipe.data.table.columns) == ("number", "key", {})
    assert list(map(recipe.train.mode_of, ["word_error", "gain", "mae"])) == ["min", "max", "min"]


def test_each_kind_of_record_is_read_up_to_its_own_format(tmp_path):
    class NewerTrials(Trials):
        format: int = 2

    file = Location(str(tmp_path / "trials.json"))
    file.write(json.dumps({"format": 2, "trials": []}).encode())
    assert read_record(file, NewerTrials).format == 2
    with pytest.raises(InputError, match=r"has format 2, and this trainshed reads up to 1\. Upgrade"):
        read_record(file, Trials)


def test_every_kind_of_record_declares_its_format():
    for module in pkgutil.walk_packages(trainshed.__path__, "trainshed."):
        if "Versioned)" in (module.module_finder.find_spec(module.name).loader.get_source(module.name) or ""):
            importlib.import_module(module.name)
    kinds = [kind for kind in Versioned.__subclasses__() if kind.__module__.startswith("trainshed.")]
    assert len(kinds) > 10
    assert [kind for kind in kinds if kind.model_fields["format"].is_required()] == []
