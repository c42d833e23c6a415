import keras
import numpy as np
import pytest

from tests.support.hooks_table import hooks_recipe
from trainshed.data.loader.batches import open_batches
from trainshed.errors import InputError
from trainshed.runs.snapshots import Snapshots
from trainshed.training.checkpoint.pieces import load_arrays
from trainshed.training.checkpoint.state import restore_model


@pytest.fixture
def project(local_project, tmp_path):
    return local_project(**hooks_recipe(tmp_path, "unusual:build"))


def validation_rows(built, scratch):
    batches = list(open_batches(built.prepared, "validation", built.run.recipe, 0, 1, scratch).scoring(0, 1))
    rows = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return rows | {"x": rows[built.prepared.schema.input_keys["x"]]}


def restore(built, scratch):
    snapshots = Snapshots(built.run.folder)
    snapshot = snapshots.newest_verified()
    restore_model(built.model, snapshot.data, snapshot, load_arrays(snapshots, snapshot, scratch))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("stateful", {}, "has stateful=True"),
        ("eager", {}, "run_eagerly=True"),
        ("without_call", {}, "no call method"),
        ("own_fit", {}, "its own fit.*train.script"),
        ("scheduled", {"train.lr_schedule.warmup": 2}, "set train.learning_rate to replace"),
        ("scheduled", {"train.optimizer.name": "adam"}, "Set train.learning_rate"),
        ("gan", {"train.learning_rate": 0.1}, "train.learning_rate sets the model's `optimizer`"),
        ("gan", {"train.accumulate": 2}, "gradient_accumulation_steps"),
        ("gan", {"data.holdout": 10}, "Give it a test_step"),
        ("hidden_optimizer", {}, "an optimizer that the model does not hold"),
        ("plain", {"train.callbacks": "EarlyStopping"}, "train.patience"),
        ("plain", {"train.callbacks": "keras.callbacks:ReduceLROnPlateau"}, "on_rise"),
        ("plain", {"train.callbacks": "keras.callbacks:Callback"}, "is a Keras callback"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(spark, project, name, settings, message):
    with pytest.raises(InputError, match=message):
        project.train(spark, "refused", {"model.args.name": name} | settings)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("summing", "a sum over the batch's rows"),
        ("normalised_by_weights", "mean_with_sample_weight"),
        ("largest", "'largest/value' is no sum"),
    ],
)
def test_what_only_one_worker_gets_right_is_refused_on_two(spark, project, name, message):
    built = project.train(spark, "one", {"model.args.name": name, "data.weight": "visits", "train.steps": 1})
    with pytest.raises(InputError, match=message):
        built.step_state(workers=2)


def test_compiled_metrics_and_the_loss_are_those_of_evaluate_with_the_averaged_weights(
    spark, project, worker_pair, tmp_path
):
    settings = {"model.args.name": "measured", "data.label": {"dear": "class"}, "data.weight": "visits"}
    settings |= {"data.holdout": 25, "train.scoring_batch_size": 10}
    built = project.train(spark, "one", settings)
    worker_pair.train(project, spark, "two", settings)
    last = built.model.get_weights()
    restore(built, tmp_path)
    assert abs(built.model.get_weights()[0] - last[0]).max() > 0.01
    x, y, weights = map(validation_rows(built, tmp_path).get, ("x", "label", "row_weight"))
    expected = built.model.evaluate({"x": x}, y, sample_weight=weights, batch_size=25, verbose=0, return_dict=True)
    assert expected.keys() == {"loss", "area", "right"}
    for run_id in ("one", "two"):
        scores = project.metrics(run_id, "validation")[-1]
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("builder", "arguments"),
    [
        ("own_steps:vae", {"random": True}),
        ("own_steps:gan", {"random": True}),
        ("own_steps:by_hand", {}),
        ("unusual:build", {"name": "bfloat16"}),
    ],
)
def test_a_resume_on_two_workers_is_exact(spark, project, worker_pair, builder, arguments):
    settings = {"model.builder": builder, "model.args": arguments}
    whole = worker_pair.train(project, spark, "whole", settings)
    worker_pair.train(project, spark, "parts", settings | {"train.steps": 2})
    np.testing.assert_equal(worker_pair.train(project, spark, "parts", settings), whole)
    np.testing.assert_equal(*whole)


def test_a_models_own_test_step_scores_it(spark, project, tmp_path):
    built = project.train(spark, "vae", {"model.builder": "own_steps:vae", "data.holdout": 20})
    rows = validation_rows(built, tmp_path)["x"]
    built.model.reset_metrics()
    expected = {name: float(value) for name, value in built.model.test_step({"x": rows}).items()}
    scores = project.metrics("vae", "validation")[-1]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert "accuracy" not in scores


def test_the_log_shows_the_rate_of_a_compiled_schedule(spark, project):
    project.train(spark, "own", {"model.args.name": "scheduled"})
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 3, warmup_target=0.5, warmup_steps=1)
    assert [line["learning_rate"] for line in project.metrics("own")] == pytest.approx(
        [float(schedule(n)) for n in range(4)]
    )


def test_a_run_that_spelt_out_the_default_optimizer_keeps_it_when_the_recipe_is_silent(spark, project):
    settings = {"model.args.name": "scheduled"}
    spelt = settings | {"train.optimizer.name": "sgd", "train.learning_rate": 0.01}
    project.train(spark, "whole", spelt)
    project.train(spark, "parts", spelt | {"train.steps": 2})
    project.train(spark, "parts", settings)
    np.testing.assert_array_equal(project.weights("parts"), project.weights("whole"))


def test_only_what_the_forward_pass_writes_is_averaged(spark, project):
    built = project.train(spark, "lora", {"model.args.name": "adapted", "train.steps": 1})
    assert [each.name for each in built.step_state(2).statistics] == ["moving_mean", "moving_variance"]


def test_no_state_is_carried_from_one_record_to_the_next(spark, project):
    for name in ("with_state", "without_state"):
        project.train(
            spark,
            name,
            {"model.builder": f"unusual:{name}", "data.inputs": None, "data.label": "kind", "data.features": ["x"]},
        )
    np.testing.assert_allclose(project.weights("with_state"), project.weights("without_state"), atol=1e-6)
