import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

from tests.support.projects import text_recipe
from trainshed.errors import InputError
from trainshed.runs.snapshots import Snapshots
from trainshed.training.parts.row_update import RowWise

OPTIMIZERS = {
    "sgd": lambda: SGD(0.1),
    "nesterov": lambda: SGD(0.1, momentum=0.9, nesterov=True),
    "adam": lambda: Adam(0.1),
    "adamw": lambda: AdamW(0.1, weight_decay=0.2),
    "adagrad": lambda: Adagrad(0.1),
    "rmsprop": lambda: RMSprop(0.1, momentum=0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_used_rows_move_as_under_keras_and_the_others_stay(name):
    chance, used = np.random.default_rng(0), tf.constant([4, 1, 4, 2])
    start = chance.normal(size=(6, 3)).astype(np.float32)
    table, whole = keras.Variable(start), keras.Variable(start)
    by_rows, stock = RowWise(OPTIMIZERS[name]()), OPTIMIZERS[name]()
    for _ in range(4):
        gradient = tf.IndexedSlices(tf.constant(chance.normal(size=(4, 3)), tf.float32), used, tf.constant([6, 3]))
        by_rows.apply([gradient], [table])
        stock.apply([tf.convert_to_tensor(gradient)], [whole])
    np.testing.assert_allclose(table.numpy()[[1, 2, 4]], whole.numpy()[[1, 2, 4]], atol=1e-5)
    np.testing.assert_array_equal(table.numpy()[[0, 3, 5]], start[[0, 3, 5]])


@pytest.mark.parametrize(
    ("optimizer", "named"), [(keras.optimizers.Lion, "Lion"), (lambda: Adam(amsgrad=True), "amsgrad")]
)
def test_a_rule_that_needs_all_rows_is_refused(optimizer, named):
    with pytest.raises(InputError, match=named):
        RowWise(optimizer())


def test_a_snapshot_in_pieces_resumes_to_the_same_weights(spark, local_project, tmp_path, monkeypatch):
    monkeypatch.setattr("trainshed.training.checkpoint.pieces.PIECE_BYTES", 400)
    project = local_project(**text_recipe(tmp_path, "word_rnn", embedding_update="rows", optimizer={"name": "adam"}))
    settings = {"model.args.units": 8, "train.learning_rate": 0.01}
    whole = project.train(spark, "whole", settings | {"train.steps": 6}).model.get_weights()
    project.train(spark, "parts", settings | {"train.steps": 3})
    parts = project.train(spark, "parts", settings | {"train.steps": 6}).model.get_weights()
    np.testing.assert_equal(parts, whole)
    snapshot = Snapshots(project.folder("parts")).newest_verified()
    assert len(snapshot.pieces) > 5
    assert max(weight.nbytes for weight in whole) > 400
