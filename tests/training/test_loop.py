import sys

import numpy as np
import pytest

from tests.support.data import make_lmdb, pictures
from tests.support.projects import image_recipe, text_recipe
from trainshed.errors import InputError, StoreError, TrainshedError
from trainshed.runs.snapshots import Snapshots
from trainshed.store import Location


@pytest.fixture
def images(local_project, tmp_path):
    return local_project(**image_recipe(tmp_path))


@pytest.mark.parametrize(
    "optimizer",
    [{"name": "sgd", "args": {"momentum": 0.9, "nesterov": True}}, {"name": "AdamW"}, {"name": "rmsprop"}],
    ids=lambda optimizer: optimizer["name"],
)
def test_stopping_on_an_epoch_boundary_and_in_the_third_epoch_changes_nothing(spark, images, optimizer):
    settings = {"model.builder": "small:noisy", "train.optimizer": optimizer, "train.batch_size": 25}
    settings["train.lr_schedule"] = {"kind": "cosine", "horizon": 30, "warmup": 3}
    images.train(spark, "whole", settings)
    for steps in (4, 10, 20):
        images.train(spark, "parts", settings | {"train.steps": steps})
    np.testing.assert_array_equal(images.weights("parts"), images.weights("whole"))


def test_a_step_is_weight_decay_then_clipping_then_the_rate(spark, images):
    plain = {"train.optimizer": {"name": "sgd"}, "train.learning_rate": 0.5, "train.steps": 1, "train.clip_norm": None}
    images.train(spark, "start", {"train.steps": 0})
    images.train(spark, "plain", plain)
    images.train(spark, "both", plain | {"train.weight_decay": 0.1, "train.clip_norm": 0.25})
    start = images.weights("start")
    direction = (start - images.weights("plain")) / 0.5 + 0.1 * start
    np.testing.assert_allclose(
        images.weights("both"), start - 0.5 * 0.25 * direction / np.linalg.norm(direction), atol=1e-6
    )


def test_accumulating_two_batches_is_one_batch_of_twice_the_size(spark, images):
    images.train(spark, "large", {"data.order": "source"})
    images.train(spark, "halves", {"data.order": "source", "train.batch_size": 16, "train.accumulate": 2})
    np.testing.assert_allclose(images.weights("halves"), images.weights("large"), atol=1e-6)


@pytest.mark.slow
def test_text_carries_its_state_across_accumulated_batches_and_a_resume(spark, local_project, tmp_path):
    # With a rate of zero, any way of cutting the same tokens into batches must give the same mean loss.
    project = local_project(**text_recipe(tmp_path, learning_rate=0))
    settings = {"model.args.init_scale": 1.0, "data.text.start": "<s>"}
    project.train(spark, "long", settings | {"train.steps": 1, "train.sequence_length": 24})
    for steps in (1, 2):
        project.train(spark, "short", settings | {"train.steps": steps, "train.accumulate": 2})
    (long,), short = project.metrics("long"), project.metrics("short")
    assert sum(line["samples"] for line in short) == long["samples"] < 8 * 24
    assert sum(line["loss"] * line["samples"] for line in short) == pytest.approx(
        long["loss"] * long["samples"], rel=1e-6
    )


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_full_precision(spark, images, precision):
    images.train(spark, "full", {"train.weight_decay": 0.01})
    images.train(spark, "mixed", {"train.weight_decay": 0.01, "train.precision": precision})
    assert 0 < abs(images.weights("mixed") - images.weights("full")).max() < 0.01


def test_diloco_takes_an_outer_nesterov_step(spark, images):
    images.train(spark, "start", {"train.steps": 0})
    images.train(spark, "inner", {"train.steps": 5})
    images.train(spark, "outer", {"train.steps": 5, "sync.mode": "diloco", "sync.every": 5})
    change = images.weights("inner") - images.weights("start")
    np.testing.assert_allclose(images.weights("outer") - images.weights("start"), 0.7 * 1.9 * change, atol=1e-6)


def test_early_stopping_keeps_the_best_snapshot(spark, images, tmp_path):
    pixels, labels = pictures(20, seed=2)
    wrong = make_lmdb(tmp_path / "wrong", pixels, (labels + 1) % 4)
    settings = {"data.validation": str(wrong), "train.validate_every": 2, "train.patience": 3, "snapshots.keep": 1}
    images.train(spark, "early", settings)
    losses = {line["step"]: line["loss"] for line in images.metrics("early", "validation")}
    best = min(losses, key=losses.get)
    assert images.snapshots("early") == [best, best + 6]
    assert max(losses) == best + 6 < 20


def test_weights_that_overflow_in_the_last_step_are_not_saved(spark, images):
    settings = {"train.steps": 1, "train.learning_rate": 3e38, "train.weight_decay": 100, "train.clip_norm": None}
    with pytest.raises(TrainshedError, match="diverged at step 1: a weight"):
        images.train(spark, "overflow", settings)
    assert images.snapshots("overflow") == []


def test_s3_errors_during_snapshots_lose_none_and_a_lasting_one_is_reported(spark, images, monkeypatch, caplog):
    upload = Location.upload

    def refusing(self, source):
        if any(f"/{step:09d}/" in self.uri for step in (10, 20)):
            raise StoreError(f"Cannot write {self}: SlowDown.")
        upload(self, source)

    monkeypatch.setattr(Location, "upload", refusing)
    monkeypatch.setattr("trainshed.training.checkpoint.async_writer.time.sleep", lambda _: None)
    with pytest.raises(StoreError, match=r"step 20 was not saved; earlier ones are intact.*SlowDown"):
        images.train(spark, "errors", {"snapshots.every_steps": 5, "snapshots.keep": 2})
    assert "step 10 was not saved" in caplog.text
    assert [Snapshots(images.folder("errors")).verified(step).step for step in images.snapshots("errors")] == [5, 15]


def test_changed_model_code_is_refused_with_the_difference(spark, images, tmp_path):
    code = "from keras import *\ndef build(spec):\n    return Sequential([layers.Flatten(), layers.Dense(4, '%s')])"
    settings = {"model.builder": "edited:build", "model.folder": str(tmp_path)}
    (tmp_path / "edited.py").write_text(code % "tanh")
    images.train(spark, "edited", settings | {"train.steps": 1})
    del sys.modules["edited"]
    (tmp_path / "edited.py").write_text(code % "sigmoid")
    with pytest.raises(InputError, match=r"layer 1 \(Dense\), activation: tanh -> sigmoid"):
        images.train(spark, "edited", settings | {"recovery.allow_changed_code": True})


def test_a_damaged_shard_fails_the_run_and_is_rebuilt_for_the_next(spark, images):
    shard = images.train(spark, "first", {"train.steps": 1}).prepared.folder / "train-00000.arrow"
    verified = shard.read()
    shard.write(verified[:3000] + bytes([verified[3000] ^ 1]) + verified[3001:])
    with pytest.raises(TrainshedError, match=r"train-00000\.arrow is missing or does not match its checksum"):
        images.train(spark, "first")
    images.train(spark, "first")
    assert shard.read() == verified


def test_a_run_starts_from_the_layers_of_an_earlier_model_that_fit(spark, images, tmp_path):
    earlier = images.train(spark, "earlier")
    earlier.parts.publish().save(tmp_path / "earlier.keras")
    settings = {"train.init_from": str(tmp_path / "earlier.keras"), "train.steps": 0, "data.classes": 9}
    tuned = images.train(spark, "tuned", settings).model
    for name in ("conv", "hidden"):
        np.testing.assert_array_equal(tuned.get_layer(name).kernel, earlier.model.get_layer(name).kernel)
    assert not tuned.get_layer("classes").bias.numpy().any()


@pytest.mark.parametrize("builder", ["small:subclassed", "cifar10_quick"])
def test_other_kinds_of_model_learn_and_publish(spark, images, builder):
    settings = {"model.builder": builder, "train.optimizer": {"name": "adam"}, "train.learning_rate": 0.005}
    if builder == "cifar10_quick":
        # Its first layer is made for unscaled pixels less their mean.
        settings |= {"transform.scale": 1, "train.learning_rate": 0.001}
    published = images.train(spark, "other", settings | {"train.steps": 250}).parts.publish()
    pixels, labels = pictures(40, seed=1)
    assert (np.argmax(published(pixels.astype(np.float32)), 1) == labels).mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.builder": "small:too_narrow"}, "End the model with spec.num_classes scores"),
        ({"model.builder": "small:absent"}, "small has no function 'absent'"),
        ({"model.builder": "word_lstm"}, "takes text, and the data is images"),
        ({"model.builder": "lenet"}, "at least 16x16"),
        ({"train.optimizer.name": "adm"}, "Did you mean 'adam'"),
        ({"train.optimizer.args.momentun": 0.5}, "momentun"),
        ({"transform.crop": 9}, "exceeds the images' 8x8"),
    ],
)
def test_what_only_the_worker_can_know_is_refused_as_input(spark, images, settings, message):
    with pytest.raises(InputError, match=message):
        images.train(spark, "refused", settings)


def test_a_worker_shows_that_it_waits_before_any_all_reduce_can_block_it(spark, images, monkeypatch):
    import tensorflow as tf

    from trainshed.training.distributed.collectives import Collectives
    from trainshed.training.step import Stepper

    steppers, marked_first, take = [], [], Stepper.take

    def earlier(operations):
        found, open_ends = set(), list(operations)
        while open_ends:
            if (operation := open_ends.pop()) not in found:
                found.add(operation)
                open_ends += [*operation.control_inputs, *(tensor.op for tensor in operation.inputs)]
        return found

    def all_reduce_alone(_, tensors, *how):
        marker = tf.compat.v1.get_default_graph().capture(steppers[0].marker.handle).op
        writes = [op for op in earlier(tensor.op for tensor in tensors) if op.type == "AssignVariableOp"]
        marked_first.append(any(write.inputs[0].op is marker for write in writes))
        return list(tensors)

    monkeypatch.setattr(Stepper, "take", lambda self, *arguments: steppers.append(self) or take(self, *arguments))
    monkeypatch.setattr(Collectives, "all_reduce", all_reduce_alone)
    images.train(spark, "marked", {"train.steps": 1})
    assert marked_first == [True, True]


def test_a_large_gradient_is_a_mean_over_the_real_samples_alone():
    import tensorflow as tf

    from trainshed.training.step import _scaled

    gradient = tf.random.stateless_normal((300, 300), (0, 0))
    for factor in (1.0, 1.25, 0.0):
        scaled = tf.function(_scaled, autograph=False)(gradient, tf.constant(factor))
        np.testing.assert_array_equal(scaled, gradient * factor)


def test_early_stopping_goes_by_the_monitored_score_and_its_direction(spark, images):
    settings = {"data.holdout": 40, "train.validate_every": 1, "train.patience": 2, "train.learning_rate": 0.1}
    settings |= {"train.steps": 60, "train.metrics": "f1", "train.monitor": "f1"}
    images.train(spark, "f1", settings)
    scores, losses = ([line[name] for line in images.metrics("f1", "validation")] for name in ("f1", "loss"))
    best = Snapshots(images.folder("f1")).newest_verified().early_stopping.best_step
    assert best == np.argmax(scores) + 1 == len(scores) - 2 != np.argmin(losses) + 1
