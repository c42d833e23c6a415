"""Every form of a published model gives what `trainshed predict` does."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import pretrained
from tests.support.commands import Command, Project
from tests.support.data import make_text, sentences
from tests.support.photographs import class_folders, mixed_sizes, saved, scene
from tests.support.projects import image_recipe, table_recipe, text_recipe
from tests.support.serving import (
    assert_agree,
    by_command,
    by_plain_tensorflow,
    frame_of,
    mlflow_server,
    tensors_of,
)
from tests.support.tables import write_table
from trainshed import InputError
from trainshed.api import load

TRAIN = {"steps": 12, "batch_size": 16, "learning_rate": 0.003}
REVIEWS = ["Loved it, truly!", "Broke in a day.", "Don't buy", "Great value \u2013 loved it"]
PHOTOGRAPHS = [saved(scene(1000, 1500, 7)), saved(scene(60, 90, 8), orientation=6), saved(scene(31, 20, 9), "PNG")]


def customers(count, seed):
    chance = np.random.default_rng(seed)
    return [
        {
            "MonthlyCharges": round(chance.normal(60, 20), 1) if n % 7 else None,
            "capital-gain": int(chance.integers(5)),
            "home town": str(chance.choice(["Bern", "Zürich", "Chur"])) if n % 5 else None,
            "joined": f"2025-{n % 12 + 1:02d}-17" if n % 6 else None,
            "review": REVIEWS[n % 4] if n % 9 else None,
        }
        for n in range(count)
    ]


def written(path, rows, **more):
    return write_table(path, {name: [row[name] for row in rows] for name in rows[0]} | more)


def table(folder):
    labels = {"churn": ["yes", "no"] * 40, "spend": list(range(80)), "tags": ["a,b", "b", "", "a"] * 20}
    data = {
        "train": written(folder / "train.csv", customers(80, 0), **labels),
        "inputs": dict(zip(customers(1, 0)[0], ["number", "number", "category", "datetime", "text"], strict=True)),
        "label": {"churn": "class", "spend": "number", "tags": "classes"},
    }
    rows = customers(11, 1)
    rows[1] |= {"home town": "Genève", "review": "Never seen such WORDS"}
    return {"data": data, "train": TRAIN, "export": {"onnx": True}}, rows, written(folder / "new.csv", rows)


def text(folder):
    train = write_table(folder / "train.csv", {"review": REVIEWS * 10, "stars": ["good", "bad", "bad", "good"] * 10})
    rows = [{"review": each} for each in ("LOVED the value", "don\u2019t", "東京")]
    data = {"train": train, "inputs": {"review": "text"}, "label": "stars"}
    return {"data": data, "train": TRAIN}, rows, written(folder / "new.jsonl", rows)


def photograph(folder):
    data = {
        "train": class_folders(folder / "train", mixed_sizes(20)),
        "inputs": {"image": {"type": "image", "size": 24}},
    }
    (new := folder / "new/any").mkdir(parents=True)
    for name, file in zip(("0.jpg", "1.jpg", "2.png"), PHOTOGRAPHS, strict=True):
        (new / name).write_bytes(file)
    return {"data": data, "train": TRAIN}, [{"image": file} for file in PHOTOGRAPHS], new.parent


def trained(folder, recipe, **options):
    project = Project(folder, **recipe)
    project.output = project.run("a", workers=1, **options).output
    return project, (project.folder("a") / "model").local_path


def raw_here(model, tensors):
    from trainshed.inference.export import load_saved_model

    saved_model = load_saved_model(model)[0]
    return frame_of(saved_model.signatures["raw"](**tensors))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Each model is moved away from its store, with the rows and what `predict` made of them."""
    made = {}

    def of(kind):
        if kind not in made:
            recipe, rows, source = kind(folder := tmp_path_factory.mktemp(kind.__name__))
            project, model = trained(folder, recipe)
            expected = by_command(project, "a", source, folder / "predicted")
            assert_agree(load("a", project.store.uri).predict(rows), expected)
            made[kind] = shutil.move(model, folder / "moved"), rows, expected
            project.store.delete()
        return made[kind]

    return of


KINDS = [table, pytest.param(text, marks=pytest.mark.extended), pytest.param(photograph, marks=pytest.mark.extended)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_of_the_folder_is_all_that_load_and_raw_need(served, kind):
    model, rows, expected = served(kind)
    loaded, frame = load(model), pd.DataFrame(rows, index=range(5, 5 + len(rows)))
    assert list(loaded.predict(frame)) == list(expected)
    assert list(loaded.predict(frame).index) == list(frame.index)
    assert_agree(loaded.predict(frame), expected)
    assert_agree(pd.concat([loaded.predict([row]) for row in rows[1:]]), expected[1:])
    assert_agree(raw_here(model, tensors_of(rows)), expected)


@pytest.mark.extended
def test_raw_needs_neither_trainshed_nor_keras(served, tmp_path):
    models = [served(kind) for kind in (table, text, photograph)]
    answers = by_plain_tensorflow([(model, tensors_of(rows)) for model, rows, _ in models], tmp_path)
    for answer, (_, _, expected) in zip(answers, models, strict=True):
        assert_agree(answer, expected)
        assert any(name.endswith("probabilities") for name in answer)


@pytest.mark.extended
@pytest.mark.parametrize("kind", [table, text, photograph])
def test_mlflow_serves_the_folder_over_http(served, kind):
    model, rows, expected = served(kind)
    with mlflow_server(model) as post:
        for some in (slice(None), slice(0, 1)):
            reply = post(rows[some])
            assert reply.ok, reply.text
            assert_agree(pd.DataFrame(reply.json()["predictions"]), expected[some])


@pytest.mark.extended
def test_load_starts_no_spark(served):
    model, rows, _ = served(text)
    code = (
        f"import sys; sys.modules['pyspark'] = None; import trainshed; trainshed.load({str(model)!r}).predict({rows})"
    )
    Command("-c", code, program=[sys.executable]).finish()


@pytest.mark.slow
def test_bad_rows_are_refused_by_their_column(served, caplog):
    model, rows, _ = served(table)
    loaded = load(model)
    for bad, message in (
        (pd.DataFrame(rows).drop(columns="joined"), "has no column 'joined'"),
        ([rows[1], rows[2] | {"MonthlyCharges": "cheap"}], "row 1: the column 'MonthlyCharges' holds 'cheap'"),
        (rows[0], "got a dict. Give it a list of dicts"),
        ([{"other": 1}], "has no column"),
    ):
        with pytest.raises(InputError, match=message):
            loaded.predict(bad)
    assert len(loaded.predict([])) == 0
    loaded.predict([{"review": "fine"}])
    assert "no row has a value for 'MonthlyCharges'" in caplog.text


@pytest.mark.slow
def test_onnx_takes_the_encoded_inputs(served):
    import onnxruntime

    from trainshed.inference.export import load_saved_model

    model = served(table)[0]
    saved_model, specs = load_saved_model(model)
    inputs = {name: np.ones((3, *spec.shape[1:]), spec.dtype.name) for name, spec in specs.items()}
    session = onnxruntime.InferenceSession(model / "model.onnx")
    found = session.run(["churn", "spend"], {specs[name].name: array for name, array in inputs.items()})
    for array, name in zip(found, ("churn", "spend"), strict=True):
        np.testing.assert_allclose(array, saved_model.serve(inputs)[name], atol=1e-5)


@pytest.mark.extended
def test_models_that_take_one_tensor_are_served_from_raw_values_too(tmp_path):
    for name in ("table", "images", "text"):
        (tmp_path / name).mkdir()
    project, model = trained(tmp_path / "table", table_recipe(tmp_path / "table", steps=5))
    rows = [{"x": 0.5, "y": None, "side": "north"}, {"x": -1.0, "y": 30.0, "side": "east"}]
    expected = by_command(project, "a", written(tmp_path / "new.parquet", rows), tmp_path / "1")
    assert_agree(load(model).predict(rows), expected)
    assert_agree(raw_here(model, tensors_of(rows)), expected)

    project, model = trained(tmp_path / "images", image_recipe(tmp_path / "images", steps=5))
    _, rows, source = photograph(tmp_path)
    expected = by_command(project, "a", source, tmp_path / "2")
    assert_agree(load(model).predict(rows), expected)
    assert_agree(raw_here(model, tensors_of(rows)), expected)

    project, model = trained(tmp_path / "text", text_recipe(tmp_path / "text", steps=5))
    lines = sentences(3, seed=5)
    expected = by_command(project, "a", make_text(tmp_path / "new.txt", lines), tmp_path / "3")
    assert_agree(load(model).predict([{"text": line} for line in lines]), expected)


OWN_CODE = """
def doubled(frame):
    return frame.withColumn("x", frame.x * 2)


class Length:
    def encode(self, values, state):
        return [[float(len(value))] for value in values.to_pylist()]
"""


@pytest.mark.extended
def test_what_a_form_cannot_hold_is_said_with_what_to_give_instead(tmp_path):
    from tokenizers import Tokenizer, Truncation

    (tmp_path / "served_code.py").write_text(OWN_CODE)
    pretrained.text_model(tmp_path / "bert")
    rows = [{"x": float(n), "name": "n" * (n % 5 + 1), "review": REVIEWS[n % 4]} for n in range(40)]
    review = {"type": "text", "tokenizer": tmp_path / "bert/tokenizer.json", "max_length": 6}
    data = {
        "train": written(tmp_path / "train.parquet", rows, y=["a", "b"] * 20),
        "prepare": "served_code:doubled",
        "inputs": {"x": "number", "name": "served_code:Length", "review": review},
        "label": "y",
    }
    project, model = trained(tmp_path, {"data": data, "train": TRAIN, "model": {"folder": tmp_path}})
    expected = by_command(project, "a", data["train"], tmp_path / "predicted")
    serving = json.loads((model / "serving.json").read_text())
    assert len(serving["limits"]) == 3
    assert all(limit in project.output for limit in serving["limits"])
    with pytest.raises(InputError, match=r"served_code:doubled.*prepared=True"):
        load(model)
    (tmp_path / "served_code.py").unlink()
    rows = [row | {"x": 2 * row["x"]} for row in rows]
    assert_agree(load(model, prepared=True).predict(rows), expected)

    tokenizer = Tokenizer.from_file(
        str(
            model
            / next(f for f in json.loads((model / "schema.json").read_text())["inputs"] if f["name"] == "review")[
                "file"
            ]
        )
    ).compile()

    pieces = [tokenizer.encode(row["review"], padding=None, truncation=Truncation(6)).ids for row in rows]
    ids = np.array([[*each, *[tokenizer.token_to_id("[PAD]")] * (6 - len(each))] for each in pieces], np.int32)
    tensors = {
        "x": np.array([row["x"] for row in rows], np.float32),
        "name": np.array([[len(row["name"])] for row in rows], np.float32),
        "review": ids,
        serving["raw"]["review:mask"]["name"]: np.array([np.arange(6) < len(each) for each in pieces], np.int32),
    }
    assert_agree(raw_here(model, tensors), expected)
