import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support.projects import image_recipe
from tests.support.worker_pair import WorkerPair
from trainshed.runs.snapshots import Snapshots
from trainshed.training import compiled_parts
from trainshed.training.xla import compiled

STACKS = {
    "batch norm": lambda: [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(8, "relu")],
    "a loop": lambda: [layers.Dense(8), layers.SimpleRNN(8, return_sequences=True), layers.Dense(8)],
}


@pytest.mark.parametrize("stack", STACKS)
def test_parts_give_what_the_whole_does(monkeypatch, stack):
    monkeypatch.setattr(compiled_parts, "BUCKET_BYTES", 1)
    model = keras.Sequential([keras.Input((5,), dtype="int32"), layers.Embedding(9, 8), *STACKS[stack]()])
    unused, tokens = tf.Variable(1.0), tf.constant(np.random.default_rng(0).integers(0, 9, (4, 5), "int32"))

    def one_pass(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(batch["tokens"], training=True) ** 2)
        return tape.gradient(loss, [*model.trainable_variables, unused]), [loss, tf.constant(4.0)]

    def effects_of(function):
        before = [variable.numpy() for variable in model.variables]
        gradients, sums = tf.function(lambda batch: function(batch), autograph=False)({"tokens": tokens})
        assert gradients.pop() is None
        assert isinstance(gradients[0], tf.IndexedSlices)
        found = [np.array(tf.convert_to_tensor(each)) for each in (*gradients, *sums, *model.variables)]
        for variable, value in zip(model.variables, before, strict=True):
            variable.assign(value)
        return found

    cut = compiled_parts.InParts(one_pass, ({"tokens": tokens},), compiled)
    for got, wanted in zip(effects_of(cut), effects_of(compiled(one_pass)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)
    assert cut.count == {"batch norm": 3, "a loop": 2}[stack]


@pytest.mark.slow
def test_between_hosts_auto_keeps_the_fastest_way_and_leaves_no_trace_of_its_trials(spark, local_project, tmp_path):
    recipe, times = image_recipe(tmp_path, "as_on_a_gpu:deep", steps=6), tmp_path / "times"
    recipe["model"]["args"] = {"times_from": times}
    project, pair = local_project(**recipe), WorkerPair(hosts=2)

    def trained(run_id, seconds, **settings):
        times.write_text(seconds)
        first, second = pair.train(project, spark, run_id, {f"train.{key}": it for key, it in settings.items()})
        np.testing.assert_equal(first, second)
        return Snapshots(project.folder(run_id)).newest_verified().compilation

    try:
        assert trained("plain", "", jit=False) is None
        assert trained("measured", "1 2 3").way == "none"
        assert trained("parts", "3 2 1", steps=3).way == "parts"
        assert trained("parts", "1 2 3").way == "parts"
    finally:
        pair.stop()
    np.testing.assert_array_equal(project.weights("measured"), project.weights("plain"))
    np.testing.assert_allclose(project.weights("parts"), project.weights("plain"), atol=1e-5)
