import pydantic
import pytest

from trainshed.bundled import bundled_names
from trainshed.config.bare_words import coerce_scalar
from trainshed.config.target import load_target
from trainshed.config.yaml_io import dump_yaml, parse_overrides, parse_yaml
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.plan import check_plan

RECIPE = """\
description: café
data:
  train: data/train.txt
model:
  builder: word_lstm
train:
  steps: 10
  learning_rate: 1e-3
"""


@pytest.fixture
def load(tmp_path):
    def load(content=RECIPE, *assignments):
        path = tmp_path / "my récipe.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recipe(path, parse_overrides(assignments))

    return load


@pytest.mark.parametrize("name", bundled_names("recipes"))
def test_every_bundled_recipe_plans(name):
    recipe = load_recipe(name)
    check_plan(recipe, load_target("local"), 2)
    assert (recipe.name, recipe.data.format) == (name, "auto")


def test_a_recipe_is_frozen_and_named_after_its_file(load):
    recipe = load()
    assert (recipe.name, recipe.train.learning_rate) == ("my-recipe", 0.001)
    with pytest.raises(pydantic.ValidationError):
        recipe.train.steps = 5


@pytest.mark.parametrize(
    "content",
    [
        RECIPE.encode("utf-8-sig"),
        RECIPE.encode("utf-16"),
        RECIPE.encode("utf-32"),
        RECIPE.replace("\n", "\r\n"),
        RECIPE.replace("\n", "\r"),
        RECIPE.replace("\n", " \t\n\n"),
        RECIPE.replace("é", "e\u0301"),
        RECIPE.rstrip(),
    ],
)
def test_however_it_was_saved(load, content):
    assert load(content) == load()


def test_paths_are_relative_to_the_file_and_overrides_to_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", "/home/someone")
    data = load(RECIPE, "data.test=[a.txt, ~/b.txt, 's3a://bucket/c/', 2026-01-31]", "data.vocab=file:///v.txt").data
    assert data.train == (f"{tmp_path}/data/train.txt",)
    assert data.test == (
        f"{tmp_path}/here/a.txt",
        "/home/someone/b.txt",
        "s3://bucket/c",
        f"{tmp_path}/here/2026-01-31",
    )
    assert data.vocab == "/v.txt"


def test_another_builder_or_optimizer_drops_the_old_arguments():
    recipe = load_recipe("digits", {"model.args.x": 1, "model.builder": "mine:build", "train.optimizer.name": "adam"})
    assert (recipe.model.args, recipe.train.optimizer.args) == ({"x": 1}, {})
    assert load_recipe("digits", {"model.args.dropout": 0.5}).model.args == {"padding": "same", "dropout": 0.5}


def test_asking_for_no_validation_drops_the_holdout():
    assert load_recipe("digits", {"data.validation": None}).holdout == 0
    assert load_recipe("digits", {"data.holdout": 5, "data.validation": None}).data.holdout == 5


@pytest.mark.parametrize(
    ("content", "assignment", "message"),
    [
        (RECIPE.replace("steps", "stesp"), "seed=1", r"récipe.yaml: unknown key 'train.stesp'. Did you mean 'steps'\?"),
        (RECIPE + "batch_size: 3", "seed=1", r"unknown key 'batch_size'. Did you mean 'train.batch_size'\?"),
        (RECIPE + "  steps: 20", "seed=1", "line 9: 'steps' is given twice"),
        (RECIPE + "\tsteps: 20", "seed=1", "line 9: .* Indent with spaces"),
        (RECIPE, "snapshot.keep=1", r"with --set snapshot.keep: unknown key 'snapshot'. Did you mean 'snapshots'\?"),
        (RECIPE, "train.steps=many", "'train.steps' is 'many'"),
        (RECIPE, "train.steps=yes", "yes is not a number"),
        (RECIPE, "train.batch_size=0", "greater than or equal to 1"),
        (RECIPE, "train.learning_rate=.nan", "finite"),
        (RECIPE, "train.steps.more=1", "'steps' is a single value"),
        (RECIPE, "train.lr_schedule.kind=cosine", "needs 'horizon'"),
        (RECIPE, "data.vocab_size=2", "no room"),
        (RECIPE, "data.train=null", "'data.train' is None"),
        (RECIPE, "steps", "KEY=VALUE"),
        ("", "seed=1", "holds no settings"),
        ("a: " + "[" * 5000, "seed=1", "nests more than"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "seed=1", "values"),
    ],
    ids=range(17),
)
def test_mistakes_are_named(load, content, assignment, message):
    with pytest.raises(InputError, match=message):
        load(content, assignment)


def test_frozen_settings_read_back_unchanged():
    document = {"run": "1e5", "day": "2026-01-31", "rate": 1e-5, "word": "no", "path": "/a b/é [1]"}
    assert coerce_scalar(parse_yaml(dump_yaml(document), "test")) == document
