import io
import zipfile

import pytest

from trainshed.config.code_refs import pack_code
from trainshed.config.overrides import recipe_from
from trainshed.config.recipe import Recipe
from trainshed.config.script import command_line
from trainshed.config.target import load_target
from trainshed.config.yaml_io import dump_yaml, parse_overrides, parse_yaml
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.plan import check_plan


@pytest.fixture
def load(tmp_path):
    (tmp_path / "train.py").write_text("print('hello')\n")

    def load(*assignments, more=""):
        (tmp_path / "recipe.yaml").write_text(f"train:\n  script: train.py\n{more}")
        recipe = load_recipe(tmp_path / "recipe.yaml", parse_overrides(assignments))
        check_plan(recipe, load_target("local"), 2)
        return recipe

    return load


@pytest.mark.parametrize("assignments", [(), ("data.train=a.txt", "seed=3", "train.args.rate=1e-3")])
def test_a_script_alone_is_a_whole_recipe_and_survives_being_stored(load, tmp_path, assignments):
    recipe = load(*assignments)
    assert (recipe.train.script, recipe.has_data) == (str(tmp_path / "train.py"), bool(assignments))
    stored = recipe.model_dump(mode="json")
    assert stored["train"].keys() == {"script", "args"}
    assert recipe_from(parse_yaml(dump_yaml(stored), "run.yaml"), {}, "run.yaml").model_dump(mode="json") == stored
    assert Recipe.model_validate_json(recipe.model_dump_json()).model_dump(mode="json") == stored


def test_other_recipes_are_stored_without_the_new_keys_and_still_need_data():
    document = load_recipe("digits").model_dump(mode="json")
    assert not {"script", "args"} & document["train"].keys()
    with pytest.raises(InputError, match=r"'args' are for a script"):
        recipe_from(document, {"train.args": ["--fast"]}, "digits")
    del document["data"]
    with pytest.raises(InputError, match="'data' is missing"):
        recipe_from(document, {}, "digits")


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("[007, 1.10, no, 1e-3, 12:30, 'null', True, '', '$(id) *']", "007|1.10|no|1e-3|12:30|null|True||$(id) *"),
        ("{zip: 007, country: no, sizes: [1.10, 2], -v: true}", "--zip|007|--country|no|--sizes|1.10|2|-v"),
        ("{fast: false, seed: null, shift: -1e-3, name: 'true'}", "--shift=-1e-3|--name|true"),
    ],
)
def test_arguments_stay_as_they_were_typed(load, written, words):
    for recipe in (load(more=f"  args: {written}"), load(f"train.args={written}")):
        assert "|".join(command_line(recipe.train.args)) == words
        assert Recipe.model_validate(parse_yaml(dump_yaml(recipe.model_dump(mode="json")), "")).train.args == (
            recipe.train.args
        )


def test_set_changes_one_flag_even_of_a_stored_recipe(load):
    assert command_line(load("train.args.b=020", more="  args: {a: 1, b: 2}").train.args) == ["--a", "1", "--b", "020"]
    assert recipe_from(load().model_dump(mode="json"), {"train.args.a": 1}, "stored").train.args == {"a": "1"}


@pytest.mark.parametrize(
    "assignment",
    [
        *("train.steps=5", "train.epochs=2", "train.batch_size=64", "train.learning_rate=0.1", "train.init_from=a"),
        *("train.metrics=[auc]", "model.builder=mlp", "model.args={a: 1}", "sync.mode=average", "seed=1"),
        *("snapshots.every_steps=5", "snapshots.every_minutes=1", "transform.mirror=true", "features={layers: a}"),
        *("sweep={values: {seed: [1, 2]}}", "schedule.warm_start=true"),
    ],
)
def test_a_key_that_a_script_cannot_honour_is_refused_by_name(load, assignment):
    with pytest.raises(InputError, match=rf"train\.script cannot honour {assignment.partition('=')[0]}: "):
        load(assignment)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["train.args=--epochs 3"], "no shell splits the arguments"),
        (["train.args={a: {b: 1}}"], "cannot be an argument"),
        (["train.args.api_key=abc"], "holds a password"),
        (["train.script=absent.py"], r"absent\.py is no file"),
        (["train.script=s3://bucket/train.py"], r"s3://bucket/train\.py is no file on this machine"),
        (["gate.split=validation"], r"gate\.split"),
        (["gate.beat_latest=true"], "cannot show that two scores come from the same rows"),
        (["gate.metric=val_mae"], r"Set gate\.mode"),
        (["model.files={../a: b}"], "outside the script's folder"),
        (["data={train: a, inputs: {p: {type: image, augment: [flip]}}}"], r"cannot honour data\.inputs\.p\.augment"),
    ],
)
def test_mistakes_are_named(load, assignments, message):
    with pytest.raises(InputError, match=message):
        load(*assignments)


def test_local_imports_travel_and_are_parsed(load, tmp_path):
    files = {
        "train.py": "import os, helper\nfrom nets.small import build\nimport common",
        "helper.py": "def later():\n    import lazy",
        "lazy.py": "",
        "unused.py": "",
        "nets/__init__.py": "",
        "nets/small.py": "from . import blocks",
        "nets/blocks.py": "",
        "library/common.py": "",
    }
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    packed = zipfile.ZipFile(io.BytesIO(pack_code(load(more="model: {folder: library}")))).namelist()
    assert set(packed) == {name.removeprefix("library/") for name in files} - {"unused.py"}
    (tmp_path / "lazy.py").write_text("\ndef broken(:")
    with pytest.raises(InputError, match=r"lazy\.py, line 2"):
        load()
