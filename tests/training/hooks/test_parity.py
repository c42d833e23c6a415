"""What `fit` does on one machine, one worker and two do too."""

import sys
from importlib import import_module
from unittest import mock

import keras
import numpy as np
import pytest

from tests.support.commands import MODELS
from tests.support.data import make_text, sentences
from tests.support.hooks_table import hooks_recipe
from trainshed.data.loader.batches import open_batches
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.runs.snapshots import Snapshots
from trainshed.store import Location
from trainshed.training.checkpoint.pieces import load_arrays
from trainshed.training.checkpoint.state import restore_model

with mock.patch.object(sys, "path", [str(MODELS), *sys.path]):
    CASES = import_module("parity").CASES


def project_for(local_project, folder, name):
    case = CASES[name]
    recipe = hooks_recipe(folder, "parity:build", **case.data)
    if "text" in case.data:
        recipe["data"] = {"train": make_text(folder / "train.txt", sentences(60)), "vocab_size": 12}
    recipe["model"]["args"] = {"case": name}
    recipe["train"] |= case.train | {"sequence_length": 3}
    return local_project(**recipe)


def trained_by_fit(case, job, folder):
    """Gives the model, with its weights before `fit`."""
    recipe, prepared = Run.open(job.run_uri).recipe, Prepared.open(Location(job.prepared_uri))
    batches = open_batches(prepared, "train", recipe, 0, 1, folder).training(range(recipe.train.steps))
    rows = {key: np.concatenate(np.asarray(column)) for key, column in batches.items()}
    keras.config.set_dtype_policy("float32")
    keras.utils.set_random_seed(recipe.seed)
    model = case.build()
    if "tokens" in rows:
        x = rows["tokens"]
        assert rows["weight"].all()
        assert not x.all()
    else:
        offered = {name: rows[key] for name, key in prepared.schema.input_keys.items()}
        x = {name: offered[name] for name in (model.input if getattr(model, "inputs", None) else ["x"])}
    model(keras.tree.map_structure(lambda column: column[:1], x))
    before = model.get_weights()
    if case.compile:
        model.compile(**case.compile | {"optimizer": case.compile["optimizer"]()})
    model.run_eagerly = True
    options = {"batch_size": recipe.train.batch_size, "sample_weight": rows.get("row_weight"), **case.fit}
    history = model.fit(x, case.y(rows), shuffle=False, verbose=0, **options).history
    return model, before, history


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@pytest.mark.parametrize("name", CASES)
def test_the_weights_are_those_of_fit(spark, local_project, worker_pair, three_workers, tmp_path, name):
    case, project = CASES[name], project_for(local_project, tmp_path, name)
    with project.job(spark, "fit") as job:
        model, before, history = trained_by_fit(case, job, tmp_path)
    expected = model.get_weights()
    assert max(abs(a - b).max() for a, b in zip(before, expected, strict=True)) > 1e-3
    project.train(spark, "1")
    if 2 in case.workers:
        np.testing.assert_equal(*worker_pair.train(project, spark, "2"))
    if 3 in case.workers:
        three_workers.train(project, spark, "3")
    for run_id in map(str, case.workers):
        snapshots = Snapshots(project.folder(run_id))
        snapshot = snapshots.newest_verified()
        model.set_weights(before)
        restore_model(model, snapshot.data, snapshot, load_arrays(snapshots, snapshot, tmp_path))
        for found, right in zip(model.get_weights(), expected, strict=True):
            np.testing.assert_allclose(found, right, rtol=0, atol=1e-5, err_msg=f"{run_id} workers")
        if "loss" in history and name != "step_without_optimizer":
            logged = np.mean([line["loss"] for line in project.metrics(run_id)])
            assert logged == pytest.approx(history["loss"][0], rel=1e-4)


@pytest.mark.parametrize(
    ("where", "settings", "words"),
    [
        ("layer", {}, "inside the model's layers"),
        ("train_step", {}, "own train_step"),
        ("loss", {"sync.mode": "average"}, "sync.mode"),
    ],
)
def test_a_loss_that_cannot_be_given_all_rows_is_refused(
    spark, local_project, worker_pair, tmp_path, where, settings, words
):
    project = local_project(**hooks_recipe(tmp_path, "parity:contrasting"))
    with pytest.raises(InputError, match="compares the rows of a batch") as refusal:
        worker_pair.train(project, spark, "2", {"model.args.where": where} | settings)
    assert words in str(refusal.value)


def test_a_loss_that_compares_rows_is_validated_on_whole_batches(spark, local_project, worker_pair, tmp_path):
    project = local_project(**hooks_recipe(tmp_path, "parity:contrasting", holdout=30))
    settings = {"model.args.where": "loss", "train.batch_size": 70}
    assert project.train(spark, "1", settings).run.recipe.train.scoring_batch_size == 70
    worker_pair.train(project, spark, "2", settings)
    one, two = (project.metrics(run_id, "validation")[-1]["loss"] for run_id in "12")
    assert two == pytest.approx(one, rel=1e-5)


def test_the_default_model_is_validated_on_whole_batches_by_such_a_loss(spark, local_project, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{n / 7},{n / 3 + n % 5}\n" for n in range(300)))
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "centred.py").write_text(
        "from keras import ops\n\n\n"
        "def loss(y_true, y_pred):\n"
        "    errors = ops.reshape(y_pred, [-1]) - ops.reshape(y_true, [-1])\n"
        "    return ops.square(errors - ops.mean(errors))\n"
    )
    project = local_project(
        data={"train": tmp_path / "rows.csv", "label": "y"},
        model={"folder": tmp_path / "code"},
        train={"steps": 2, "batch_size": 70, "loss": "centred:loss"},
    )
    assert project.train(spark, "1").run.recipe.train.scoring_batch_size == 70
