import pytest

from trainshed.config.code_changes import changed_files
from trainshed.config.code_refs import pack_code
from trainshed.project.recipe_file import load_recipe

MODEL = """
import keras
from layers import block

UNITS = 8


def build(spec):
    return block(keras.layers.Dense(UNITS))


def shout(event):
    print("step", event.step)
"""
FILES = {"model.py": MODEL, "layers.py": "block = lambda x: 2 * x\n", "own.py": "def loss(a, b):\n    return a - b\n"}
KEYS = {"model.builder": "model:build", "train.loss": "own:loss", "train.callbacks": "model:shout"}


def attempt(folder, edits=(), keys=None):
    for name, code in FILES.items():
        for old, new in edits:
            code = code.replace(old, new)
        (folder / name).write_text(code)
    recipe = load_recipe("digits", KEYS | {"model.folder": str(folder)} | (keys or {}))
    return recipe, pack_code(recipe)


@pytest.mark.parametrize(
    ("edits", "files"),
    [
        ([("UNITS = 8", "UNITS = 9")], ["model.py"]),
        ([("2 * x", "-x"), ("a - b", "b - a")], ["layers.py", "own.py"]),
        ([("import keras", "import tf_keras as keras")], ["model.py"]),
        ([("import keras", "import keras\nkeras.config.set_epsilon(1)")], ["model.py"]),
        ([("UNITS = 8", "UNITS = (  # enough\n  8)"), ("(spec):", '(spec):\n    "A net."')], []),
        ([("import keras", "import json, keras"), ('print("step", ', "json.dumps(")], []),
        ([("def shout", "def quiet(x):\n    pass\ndef shout"), ("print", "quiet")], []),
        ([("UNITS = 8", "UNITS = 8\nif __name__ == '__main__':\n    print(1)")], []),
    ],
)
def test_only_what_trains_counts(tmp_path, edits, files):
    assert changed_files(attempt(tmp_path), attempt(tmp_path, edits)) == files


def test_a_callback_may_be_added_dropped_or_renamed(tmp_path):
    before = attempt(tmp_path)
    assert changed_files(before, attempt(tmp_path, keys={"train.callbacks": []})) == []
    assert changed_files(before, attempt(tmp_path, [("shout", "tell")], {"train.callbacks": "model:tell"})) == []


def test_what_a_callback_shares_with_the_model_counts(tmp_path):
    shared = ("event.step", "UNITS")
    assert changed_files(attempt(tmp_path, [shared]), attempt(tmp_path, [shared, ("= 8", "= 9")])) == ["model.py"]
