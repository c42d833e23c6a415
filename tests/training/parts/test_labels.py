"""Several labels, weights and the default model, each trained for real."""

import keras
import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from tests.support.data import encoded, make_image_folder, pictures
from tests.support.tables import columns_of, write_table
from trainshed.errors import InputError

CHANCE = np.random.default_rng(0)
X = CHANCE.normal(size=40)
COLUMNS = {
    "x": X,
    "kind": np.where(X + CHANCE.normal(size=40) > 1, "dear", "cheap"),
    "price": 1e6 + 1e4 * X,
    "tags": [["high"] * int(x > 0) + ["far"] * int(abs(x) > 1) for x in X],
    "visits": CHANCE.integers(0, 4, 40),
}


@pytest.fixture
def project(local_project, tmp_path):
    file = write_table(tmp_path / "a.parquet", COLUMNS)
    others = write_table(tmp_path / "b.parquet", COLUMNS | {"x": X + 0.001})
    data = {"train": file, "validation": others, "order": "source", "inputs": {"x": "number"}}
    data["label"] = {"kind": "class", "price": "number", "tags": "classes"}
    train = {"steps": 5, "batch_size": 40, "learning_rate": 0.3}
    return local_project(data=data, model={"builder": "columns:linear"}, train=train)


def test_three_labels_with_row_and_class_weights_train_as_kerass_fit_does(spark, project):
    ours = project.train(spark, "ours", {"data.weight": "visits", "train.class_weight": {"kind": "balanced"}})
    theirs = project.train(spark, "theirs", {"train.steps": 0}).model
    stored, weights = columns_of(ours.prepared), COLUMNS["visits"].astype(np.float32)
    tags = np.array([[name in row for name in ("far", "high")] for row in COLUMNS["tags"]], np.float32)
    losses = {"kind": keras.losses.SparseCategoricalCrossentropy(True), "tags": keras.losses.BinaryCrossentropy(True)}
    theirs.compile(keras.optimizers.SGD(0.3), losses | {"price": "mse"})
    labels = {"kind": stored["kind"], "price": stored["price"][:, None], "tags": tags}
    by_label = dict.fromkeys(labels, weights) | {"kind": weights * compute_sample_weight("balanced", COLUMNS["kind"])}
    theirs.fit({"x": stored["x"]}, labels, 40, 5, verbose=0, sample_weight=by_label, shuffle=False)
    for found, expected in zip(ours.model.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_each_label_has_its_scores_and_a_number_is_in_its_own_units(spark, project):
    built = project.train(spark, "units", {"train.steps": 3, "train.metrics": {"kind": "f1", "price": "rmse"}})
    scores = project.metrics("units", "validation")[-1]
    assert {name for name in scores if "/" in name} == {
        *("kind/loss", "kind/accuracy", "kind/f1", "price/loss", "price/rmse", "tags/loss", "tags/accuracy", "tags/f1")
    }
    prices = built.parts.publish()({"x": columns_of(built.prepared, "validation")["x"]})["price"][:, 0]
    assert 10 < scores["price/rmse"] == pytest.approx(np.sqrt(np.mean((prices - COLUMNS["price"]) ** 2)), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.builder": "columns:unnamed_outputs"}, "Return a dict by label name"),
        ({"model.builder": "columns:misnamed_input"}, "the input 'xx'.*Did you mean 'x'"),
        ({"train.class_weight": {"kind": {"deer": 2}}}, "Did you mean 'dear'"),
        ({"train.class_weight": {"price": "balanced"}}, "'price' is no class"),
        ({"train.metrics": {"kinds": "auc"}}, "Did you mean 'kind'"),
    ],
)
def test_what_does_not_suit_the_labels_is_refused(spark, project, settings, message):
    with pytest.raises(InputError, match=message):
        project.train(spark, "refused", settings)


@pytest.mark.slow
def test_the_default_model_learns_a_label_from_each_type_of_column(spark, local_project, tmp_path):
    chance, count = np.random.default_rng(1), 3000
    truth = {name: chance.integers(0, 2, count) for name in ("shop", "day", "review", "seen", "photo", "size")}
    photos = [encoded(image) for image in pictures(2, classes=2)[0]]
    columns = {
        # Neighbouring ids have opposite labels, so as a quantity they tell nothing.
        "shop": 1000 + 2 * chance.integers(0, 100, count) + truth["shop"],
        "day": np.datetime64("2026-01-05") + 7 * chance.integers(0, 50, count) + 5 * truth["day"],
        "review": [f"order {chance.integers(500)} was {('bad', 'good')[n]}" for n in truth["review"]],
        "seen": [["a", "b"][:: 2 * n - 1] * chance.integers(1, 3) for n in truth["seen"]],
        "photo": [photos[n] for n in truth["photo"]],
        "size": np.where(truth["size"], 1, 3) * chance.choice([-1, 1], count) + chance.random(count) / 2,
    }
    file = write_table(tmp_path / "a.parquet", columns | {f"of {name}": values for name, values in truth.items()})
    data = {"train": file, "holdout": 0.1, "label": {f"of {name}": "class" for name in truth}}
    project = local_project(data=data, train={"epochs": 10})
    project.train(spark, "all")
    scores = project.metrics("all", "validation")[-1]
    assert min(scores[f"of {name}/auc"] for name in truth) > 0.97, scores


def test_the_default_model_takes_class_folders(spark, local_project, tmp_path):
    data = {"train": make_image_folder(tmp_path / "photos", *pictures(100)), "holdout": 20}
    project = local_project(data=data, train={"steps": 60, "batch_size": 16})
    project.train(spark, "folders")
    assert project.metrics("folders", "validation")[-1]["accuracy"] == 1
