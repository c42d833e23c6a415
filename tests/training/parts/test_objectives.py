"""Losses, metrics, tables and the language models, each trained for real."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.data import make_lmdb, make_text, pictures, sentences
from tests.support.projects import image_recipe, table_recipe, text_recipe
from trainshed.bundled import bundled_path
from trainshed.config.data import Text
from trainshed.errors import InputError
from trainshed.inference.export import gives_probabilities
from trainshed.inference.language_model import LanguageModel
from trainshed.models.char_cnn import spellings
from trainshed.models.language import word_rnn
from trainshed.runs.snapshots import Snapshots
from trainshed.spec import Column, DataSpec

SPELLER = {"max_word_length": 8, "embedding_size": 6, "convolution_sizes": [8, 16, 16], "feedforward_sizes": [16]}
SPELLER["recurrent_sizes"] = [16]


def last_validation(project, run_id):
    return project.metrics(run_id, "validation")[-1]


def test_regression_finds_the_rule_and_the_published_model_takes_raw_features(spark, local_project, tmp_path):
    project = local_project(**table_recipe(tmp_path))
    model = project.train(spark, "fit").parts.publish()
    np.testing.assert_allclose(model(np.array([[1.0, 100, 1, 0], [0, -200, 0, 1]]))[:, 0], [2, 2], atol=1e-3)
    assert last_validation(project, "fit")["mae"] < 1e-3


def test_a_users_own_loss_and_metrics_are_what_is_reported(spark, local_project, tmp_path):
    loss = {"name": "listeners:scaled_error", "args": {"factor": 3}}
    project = local_project(**table_recipe(tmp_path, steps=3, loss=loss, metrics=["mae", "listeners:scaled_error"]))
    project.train(spark, "own")
    scores = last_validation(project, "own")
    assert scores["loss"] == pytest.approx(3 * scores["mae"]) == pytest.approx(3 * scores["scaled_error"])


def test_two_classes_train_alike_with_or_without_a_sigmoid_and_a_named_loss(spark, local_project, tmp_path):
    project = local_project(**table_recipe(tmp_path, "dear", metrics=["binary_accuracy"]))
    plain = project.train(spark, "plain")
    assert gives_probabilities(plain.parts.publish(), plain.prepared.schema, tf.ones((2, 4))) == [False]
    project.train(spark, "named", {"train.loss": "binary_crossentropy"})
    squashed = project.train(
        spark, "sigmoid", {"train.loss": "binary_crossentropy", "model.args.activation": "sigmoid"}
    )
    assert gives_probabilities(squashed.parts.publish(), squashed.prepared.schema, tf.ones((2, 4))) == [True]
    for run_id in ("named", "sigmoid"):
        np.testing.assert_allclose(project.weights(run_id), project.weights("plain"), atol=1e-5)
        scores = last_validation(project, run_id)
        assert scores["binary_accuracy"] == scores["accuracy"] > 0.9


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", "categorical_crossentropy"])
def test_kerass_cross_entropies_read_logits_as_logits(spark, local_project, tmp_path, loss):
    project = local_project(**image_recipe(tmp_path, "mlp", steps=5))
    project.train(spark, "default")
    project.train(spark, "named", {"train.loss": loss})
    np.testing.assert_allclose(project.weights("named"), project.weights("default"), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.loss": "hubber"}, "Did you mean 'huber'"),
        ({"train.loss": "AUC"}, "not one of Keras's functions that score each sample"),
        ({"train.loss": "listeners:one_number"}, "one value for each label"),
        ({"train.loss": {"name": "huber", "args": {"delt": 1}}}, "delt"),
        ({"train.sampled_softmax": 5}, "needs a functional language model"),
        ({"train.callbacks": "listeners:Journal"}, "missing a required argument: 'path'"),
    ],
)
def test_a_wrong_function_is_refused(spark, local_project, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        local_project(**table_recipe(tmp_path)).train(spark, "refused", settings)


@pytest.fixture
def text(local_project, tmp_path):
    recipe = text_recipe(tmp_path, steps=150, optimizer={"name": "adam"}, learning_rate=0.02, clip_norm=None)
    recipe["data"] |= {"train": make_text(tmp_path / "more.txt", sentences(400)), "validation": recipe["data"]["test"]}
    return local_project(**recipe)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.builder": "word_rnn", "model.args": {"units": 16}},
        {"model.builder": "word_rnn", "model.args": {"units": 16, "cell": "gru"}, "train.sampled_softmax": 8},
        {"model.builder": "char_cnn_gru", "model.args": SPELLER, "train.sampled_softmax": 8, "train.steps": 500},
    ],
    ids=["tanh", "gru, sampled", "char_cnn_gru, sampled"],
)
def test_language_models_learn_and_are_scored_by_the_full_softmax(spark, text, settings, monkeypatch):
    monkeypatch.setattr("trainshed.training.parts.sampled_softmax._MOST_LOGITS", 100)
    trained = text.train(spark, "learn", settings)
    # A unigram model's perplexity on this text is about 21.
    assert last_validation(text, "learn")["perplexity"] < 8
    tokens = np.arange(2, 14, dtype=np.int32).reshape(2, 6)
    batch = {"tokens": tokens, "label": tokens + 1, "weight": np.ones((2, 6), np.float32)}
    batch = {name: tf.constant(column) for name, column in batch.items()}
    state = [tf.zeros((2, *shape)) for shape in trained.parts.objective.state_shapes]
    exact = tf.nn.sparse_softmax_cross_entropy_with_logits(tokens + 1, trained.parts.publish()(tokens))
    assert float(trained.parts.objective(batch, state, False).means["loss"]) == pytest.approx(np.mean(exact), rel=1e-5)


def test_the_plain_rnn_practises_starting_from_zeros_but_scores_with_its_state():
    keras.utils.set_random_seed(0)
    model = word_rnn(DataSpec({"tokens": Column((None,), "int32")}, num_classes=5, vocabulary=tuple("abcde")))
    tokens, state = tf.fill((1000, 1), 3), tf.ones((1000, 100))
    from_zeros = model([tokens, 0 * state])[1]

    def fresh_rows(training):
        return np.all(model([tokens, state], training=training)[1] == from_zeros, axis=1).sum()

    assert 50 < fresh_rows(True) < 150
    assert fresh_rows(False) == 0


@pytest.mark.slow
def test_a_large_sample_estimates_the_full_softmax_and_resumes_exactly(spark, text):
    text.train(spark, "full", {"train.steps": 6})
    text.train(spark, "whole", {"train.steps": 6, "train.sampled_softmax": 20_000})
    for steps in (2, 6):
        text.train(spark, "parts", {"train.steps": steps, "train.sampled_softmax": 20_000})
    np.testing.assert_array_equal(text.weights("parts"), text.weights("whole"))
    assert text.metrics("whole")[-1]["loss"] == pytest.approx(text.metrics("full")[-1]["loss"], rel=0.01)


def test_words_are_spelled_in_bytes_between_two_marks():
    assert spellings(["ab", "\xe9", "abcdef"], 5).tolist() == [
        [1, 101, 102, 2, 0],
        [1, 199, 173, 2, 0],
        [1, 101, 102, 103, 2],
    ]


@pytest.mark.parametrize("fixed_length", [None, 3])
@pytest.mark.parametrize(
    "squash", [lambda scores: np.log(scores) + 5, lambda scores: scores], ids=["logits", "softmax"]
)
def test_sampling_and_scoring_follow_the_model(fixed_length, squash):
    follows = np.array(
        [[4, 1, 1, 1, 1], [1e-9] * 5, [1e-9, 1e-9, 1e-9, 3, 1], [5, 1e-9, 1e-9, 1e-9, 5], [1e-9, 1, 1e-9, 1e-9, 1e-9]]
    )
    follows[1, 2] = 1
    follows /= follows.sum(axis=1, keepdims=True)
    model = LanguageModel(lambda rows: squash(follows[rows]), fixed_length, ["<unk>", "<eos>", "a", "b", "c"], Text())
    drawn = model.sample([], 400, 1.0, 0, 9)
    assert set(drawn) == {"a b c", "a c"}
    assert drawn.count("a c") == pytest.approx(100, abs=25)
    assert drawn[:9] == model.sample([], 9, 1.0, 0, 9) != model.sample([], 9, 1.0, 1, 9)
    assert set(model.sample(["a"], 20, 0, 0, 1)) == {"a b"}
    np.testing.assert_allclose(np.exp(model.sentence_scores([[2, 3, 4, 1], [2, 4, 1]], list)), [0.375, 0.25], rtol=1e-5)


def test_the_rate_halves_whenever_the_validation_loss_rises_and_a_resume_remembers_it(spark, local_project, tmp_path):
    project, (pixels, labels) = local_project(**image_recipe(tmp_path, validate_every=4)), pictures(20, seed=2)
    settings = {"data.validation": str(make_lmdb(tmp_path / "wrong", pixels, (labels + 1) % 4))}
    settings["train.lr_schedule.on_rise"] = 0.5
    project.train(spark, "whole", settings)
    for steps in (10, 20):
        project.train(spark, "parts", settings | {"train.steps": steps})
    rises = np.diff([line["loss"] for line in project.metrics("whole", "validation")]) > 0
    assert rises[:3].any()
    rates = [line["learning_rate"] for line in project.metrics("whole")][::4]
    np.testing.assert_allclose(rates, 0.01 * 0.5 ** np.cumsum([0, 0, *rises[:3]]))
    np.testing.assert_array_equal(project.weights("parts"), project.weights("whole"))


@pytest.mark.slow
def test_measuring_the_interval_leaves_no_trace_and_is_done_once(spark, text, monkeypatch):
    choices = iter([5, 2])
    monkeypatch.setattr("trainshed.training.distributed.sync_interval.interval_for", lambda *_: next(choices))
    settings = {"sync.mode": "diloco", "train.steps": 20}
    text.train(spark, "fixed", settings | {"sync.every": 5})
    for steps in (10, 20):
        text.train(spark, "auto", settings | {"sync.every": "auto", "train.steps": steps})
    np.testing.assert_array_equal(text.weights("auto"), text.weights("fixed"))
    assert Snapshots(text.folder("auto")).read(20).sync_every == 5


def test_callbacks_and_tensorboard_get_what_metrics_jsonl_holds(spark, local_project, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    journal = {"name": "listeners:Journal", "args": {"path": str(tmp_path / "journal")}}
    project = local_project(**table_recipe(tmp_path, steps=20, log_every=10, callbacks=[journal]))
    project.train(spark, "heard", {"train.steps": 10})
    project.train(spark, "heard")
    events = list(map(json.loads, (tmp_path / "journal").read_text().splitlines()))
    assert [event["kind"] for event in events] == ["train", "validation", "snapshot", "end"] * 2
    assert [event["metrics"] for event in events[::4]] == project.metrics("heard")
    assert events[-1]["workers"][0].keys() == {"data_wait", "compute", "sync", "validation", "snapshots", "bytes_sent"}
    board = EventAccumulator(str(project.folder("heard") / "tensorboard")).Reload()
    for split in ("train", "validation"):
        expected = [(line["step"], pytest.approx(line["loss"])) for line in project.metrics("heard", split)]
        assert [(point.step, point.value) for point in board.Scalars(f"{split}/loss")] == expected


def test_the_transformer_example_learns_and_cannot_see_ahead(spark, text):
    settings = {"model.builder": "transformer:build", "model.folder": str(bundled_path("examples") / "transformer")}
    model = text.train(spark, "attention", settings | {"model.args": {"width": 16, "depth": 1}}).parts.publish()
    assert last_validation(text, "attention")["perplexity"] < 8
    scores = model(np.array([[2, 3, 4, 5, 6, 7], [2, 3, 4, 9, 9, 9]], np.int32)).numpy()
    np.testing.assert_allclose(scores[0, :3], scores[1, :3], atol=1e-5)
