import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.config.bare_words import coerce_scalar
from trainshed.config.target import load_target
from trainshed.config.yaml_io import dump_yaml, parse_overrides, parse_yaml
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe

WORDS = ["3.10", "0755", "022", "012345670123", "NO", "on", "1e5", "12:30", "0x1F", "1_000", "4", "2.5", "2026-01-31"]


def load(folder, more):
    (folder / "recipe.yaml").write_text(f"data: {{train: a.txt}}\n{more}\n")
    return load_recipe(folder / "recipe.yaml")


@pytest.mark.parametrize("word", WORDS)
def test_a_profiles_text_is_as_it_was_typed(tmp_path, word):
    (tmp_path / "mine.yaml").write_text(
        f"""
extends: cpu
spark: {{a: {word}}}
emr:
  key_name: {word}
  tags:
    {word}: {word}
  configurations: [{{Classification: x, Properties: {{a: {word}}}}}]
  bootstrap: [{{path: "s3://a/b.sh", args: [{word}]}}]
"""
    )
    target = load_target(str(tmp_path / "mine.yaml"))
    emr = target.emr
    found = [target.spark["a"], emr.key_name, emr.tags[word], emr.configurations[-1].Properties["a"]]
    assert [*found, *emr.bootstrap[-1].args] == [word] * 5
    assert type(target).model_validate(parse_yaml(dump_yaml(target.model_dump(mode="json")), "stored")) == target


@pytest.mark.parametrize("word", WORDS)
def test_a_recipes_text_is_as_it_was_typed(tmp_path, monkeypatch, word):
    monkeypatch.chdir(tmp_path)
    keys = ("description", "data.label", "data.test", "data.csv.missing", "data.text.unknown")
    recipe = load_recipe("breast-cancer", parse_overrides(f"{key}={word}" for key in keys))
    data = recipe.data
    assert (recipe.description, data.label, *data.csv.missing, data.text.unknown) == (word,) * 4
    assert data.test == (str(tmp_path / word),)


def test_values_are_still_values(tmp_path):
    more = "train: {steps: 1e3, batch_size: 1_000, learning_rate: 0.100}\nseed: 007\nsync: {shared_memory: NO}"
    recipe = load(tmp_path, more + "\nmodel: {args: {rates: [1e-3, .5], bias: yes}}")
    assert (recipe.train.steps, recipe.train.batch_size, recipe.train.learning_rate) == (1000, 1000, 0.1)
    assert (recipe.seed, recipe.sync.shared_memory) == (7, False)
    assert recipe.model.args == {"rates": [0.001, 0.5], "bias": True}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("train: {steps: 0500}", "'train.steps': YAML reads 0500 as 320"),
        ("train: {steps: 1:30}", "'train.steps': YAML reads 1:30 as 90"),
        ("train: {steps: 10.000}", "'train.steps': 10.000 could be 10 or 10000"),
        ("train:\n  steps: 10,000", "'train.steps': 10,000 has a comma"),
        ("train:\n  steps: 1\n  learning_rate: 0,01", "'train.learning_rate': 0,01 has a comma"),
        ("train: {steps: 1, learning_rate: 0,01}", "line 2: 'learning_rate' is 0,01.* decimal point"),
        ("train: {steps: 1, learning_rate: yes}", "'train.learning_rate': yes is not a number"),
        ("train: {steps: 1, weight_decay: true}", "'train.weight_decay': true is not a number"),
        ("train: {steps: 1}\nmodel: {args: {units: 0100}}", "'model.args': YAML reads 0100 as 64"),
        ("train: {steps: !!int abc}", "line 2: 'abc' is no int"),
        (f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 50}]", "aliases .* more than 4 MiB"),
    ],
    ids=range(11),
)
def test_what_could_mean_two_things_is_refused(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, more)


def test_a_holdout_with_a_thousands_point_is_refused():
    with pytest.raises(InputError, match=r"holdout 5\.000 could be 5 or 5000"):
        load_recipe("digits", parse_overrides(["data.holdout=5.000"]))


scalars = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("0123.:,_eEnoNO-x ", max_size=6)


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("01no", max_size=3), inner)))
def test_what_is_stored_reads_back(value):
    assert coerce_scalar(parse_yaml(dump_yaml({"a": value}), "stored")) == {"a": value}
