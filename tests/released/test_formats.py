"""A later release may add settings and change one kind of record without touching what is stored."""

import importlib
import json
import pkgutil

import pytest

import trainshed
from tests.support.data import make_lmdb, make_text, pictures
from tests.support.preparing import recipe_of
from tests.support.projects import table_recipe
from trainshed.config.data import Csv, Data, Table, Text
from trainshed.data.catalog import catalog_inputs
from trainshed.errors import InputError
from trainshed.runs.result import Trials
from trainshed.store import Location
from trainshed.store.records import Versioned, read_record


def settings_for(kind, folder):
    if kind == "table":
        return {"data": table_recipe(folder)["data"]}
    source = make_text(folder / "a.txt", ["a b"]) if kind == "text" else make_lmdb(folder / "lmdb", *pictures(4))
    return {"data.train": source}


@pytest.mark.parametrize(
    ("kind", "key", "section"),
    [("text", "text", Text), ("text", "csv", Csv), ("table", "table", Table), ("images", "table", Table)],
)
def test_a_new_setting_changes_the_fingerprint_only_once_it_is_set(tmp_path, kind, key, section):
    recipe = recipe_of(settings_for(kind, tmp_path))
    later = type("Later", (section,), {"__annotations__": {"added": int}, "added": 1})
    later_data = type("LaterData", (Data,), {"__annotations__": {key: later}})

    def fingerprint(**values):
        data = later_data(**dict(recipe.data) | {key: later(**values)})
        return catalog_inputs(data).fingerprint(recipe.model_copy(update={"data": data}))

    assert catalog_inputs(recipe.data).fingerprint(recipe) == fingerprint() == fingerprint(added=1)
    assert fingerprint(added=2) != fingerprint()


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
