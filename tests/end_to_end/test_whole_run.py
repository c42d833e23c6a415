"""What a user gets from a run."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
import yaml

from tests.support.commands import Project, in_process
from tests.support.data import make_lmdb, make_raw_lmdb, pictures
from tests.support.projects import image_recipe, text_recipe
from trainshed.data.readers.caffe_datum import encode_datum

LOAD_WITHOUT_TRAINSHED = """
import sys
sys.modules["trainshed"] = None
import keras, numpy as np, tensorflow as tf
folder, inputs = sys.argv[1], np.load(sys.argv[2])
model = keras.saving.load_model(f"{folder}/model.keras")
saved = tf.saved_model.load(f"{folder}/saved_model")
np.savez(sys.argv[3], *model.get_weights(), keras=model(inputs), saved=saved.serve(inputs))
"""


def predictions(model_folder, inputs, scratch, result):
    """Checks that both forms of the model load in plain TensorFlow and agree, and that the hash is theirs."""
    np.save(scratch / "inputs.npy", inputs)
    arguments = [model_folder, scratch / "inputs.npy", scratch / "outputs.npz"]
    subprocess.run([sys.executable, "-c", LOAD_WITHOUT_TRAINSHED, *arguments], check=True)
    outputs = dict(np.load(scratch / "outputs.npz"))
    scores = outputs.pop("keras")
    np.testing.assert_allclose(outputs.pop("saved"), scores, atol=1e-5)
    assert (
        hashlib.sha256(b"".join(array.tobytes() for array in outputs.values())).hexdigest() == result["weights_sha256"]
    )
    return scores


def test_images_with_inputs_and_store_on_s3(s3, tmp_path):
    recipe = image_recipe(tmp_path, steps=200, validate_every=100, learning_rate=0.1)
    recipe["transform"]["mirror"] = False
    for split in ("train", "test"):
        (s3 / f"inputs/{split}/data.mdb").upload(recipe["data"][split] / "data.mdb")
    recipe["data"] = {"train": s3 / "inputs/train", "test": f"s3a://{s3.name}/inputs/test/", "holdout": 10}
    project = Project(tmp_path, s3 / "store", **recipe)
    output = project.run("on-s3", spawn=True).output

    folder, result = project.folder("on-s3"), project.result("on-s3")
    assert {
        "status": "succeeded",
        "published": True,
        "steps": 200,
        "workers": 2,
        "restarts": 0,
        "error": None,
    }.items() <= result.items()
    assert result["seconds"].keys() == {"prepare", "train", "evaluate", "collect"}
    assert result["samples_per_second"] > 0
    assert result["data"]["reused"] is False
    assert [line["samples"] for line in project.metrics("on-s3", "validation")] == [10, 10]
    assert yaml.safe_load((folder / "run.yaml").read())["recipe"]["train"]["steps"] == 200
    assert b"step 200/200" in (folder / "logs/worker-0.log").read()
    assert "[worker 0] step 200/200" in output
    assert output.rstrip().endswith(f"Model: {folder}/model")
    assert not (folder / "workers.json").is_file()
    assert (project.store / "scratch").walk() == []

    for file in (folder / "model").walk():
        name = (folder / "model").relative(file)
        (folder / "model" / name).download(tmp_path / "model" / name)
    images, labels = pictures(40, seed=1)
    scores = predictions(tmp_path / "model", images.astype(np.float32), tmp_path, result)
    assert (scores.argmax(1) == labels).mean() == pytest.approx(result["test"]["accuracy"])
    assert -np.log(scores[np.arange(40), labels]).mean() == pytest.approx(result["test"]["loss"], abs=1e-5)
    assert result["test"]["accuracy"] > 0.9


def test_text_is_scored_as_the_published_model_scores_it(tmp_path):
    # With one row, the test text is one stream from a zero state, which the published model can read in one go.
    project = Project(tmp_path, **text_recipe(tmp_path, batch_size=1, steps=150))
    project.run("text", workers=1)
    result, model = project.result("text"), project.folder("text").local_path / "model"
    ids = {word: number for number, word in enumerate((model / "vocab.txt").read_text().splitlines())}
    words = ["<eos>", *(tmp_path / "test.txt").read_text().replace("\n", " <eos> ").split()]
    tokens = np.array([ids.get(word, ids["<unk>"]) for word in words], np.int32)
    logits = predictions(model, tokens[None, :-1], tmp_path, result)[0]
    loss = (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]).mean()
    assert result["test"] == pytest.approx({"samples": len(logits), "loss": loss, "perplexity": np.exp(loss)}, rel=1e-5)
    assert result["test"]["perplexity"] < 0.8 * len(ids)


@pytest.mark.slow
def test_a_damaged_record_is_refused_and_the_repaired_data_then_trains(tmp_path):
    images, labels = pictures(20)
    records = [encode_datum(image, int(label)) for image, label in zip(images, labels, strict=True)]
    records[13] = records[13][:-20]
    project = Project(tmp_path, **image_recipe(tmp_path, steps=2))
    settings = {"data.train": make_raw_lmdb(tmp_path / "mine", records)}

    output = project.run("mine", settings, status=2, spawn=True).output
    assert f"{tmp_path}/mine/data.mdb, record '00000013'" in output
    assert "Write the LMDB again" in output
    assert not any(trace in output for trace in ("Traceback", "\tat ", "py4j"))
    assert project.result("mine")["status"] == "failed"
    assert "00000013" in project.result("mine")["error"]
    assert not [file for file in project.store.walk() if file.uri.endswith("manifest.json")]

    make_lmdb(tmp_path / "mine", images, labels)
    project.run("mine", settings)
    assert project.result("mine")["status"] == "succeeded"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["digts"], "Did you mean 'digits'?"),
        (["digits", "--set", "train.stpes=3"], "unknown key 'train.stpes'. Did you mean 'steps'?"),
        (["digits", "--set", "data.train=nowhere"], "nowhere does not exist"),
        (["digits", "--set", "data.train=empty.txt"], "empty.txt is empty"),
        (["digits", "--set", "train.batch_size=2", "--workers", "3"], "smaller than the 3 workers"),
        (["digits", "--set", "model.builder=lennet"], "Did you mean 'lenet'?"),
        (["digits", "--set", "model.args.dropuot=0.1"], "Did you mean 'dropout'?"),
        (["digits", "--workers", "0"], "at least 1"),
        (["digits", "--run-id", "../escape"], "no valid run id"),
        (["digits", "--store", "empty.txt"], "is a file"),
        (["digits", "--target", "locale"], "Did you mean 'local'?"),
    ],
)
def test_what_can_be_known_early_is_refused_before_anything_is_written(tmp_path, arguments, message):
    (tmp_path / "empty.txt").touch()
    output = in_process("run", *arguments, status=2, cwd=tmp_path)
    assert message in output
    assert "Traceback" not in output
    assert [path.name for path in tmp_path.iterdir()] == ["empty.txt"]


def test_a_gpu_target_without_a_gpu_fails_at_once(tmp_path):
    (tmp_path / "gpus.yaml").write_text(json.dumps({"extends": "local", "gpus": True}))
    project = Project(tmp_path, **image_recipe(tmp_path))
    output = project.run("gpu", status=1, extra=["--target", tmp_path / "gpus.yaml"]).output
    assert "TensorFlow sees no GPU" in output
    assert (project.result("gpu")["restarts"], project.snapshots("gpu")) == (0, [])


@pytest.mark.slow
def test_too_few_slots_end_the_wait_with_both_numbers(tmp_path):
    (tmp_path / "small.yaml").write_text(json.dumps({"extends": "local", "spark": {"spark.master": "local[2]"}}))
    project = Project(tmp_path, **image_recipe(tmp_path), recovery={"startup_seconds": 2})
    output = project.run("cramped", status=1, workers=3, extra=["--target", tmp_path / "small.yaml"], spawn=True).output
    assert "3 workers need 3 Spark slots at once, and 2 were found" in output
