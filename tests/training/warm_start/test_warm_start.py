import json

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.data import make_text
from tests.support.hooks_table import hooks_recipe
from tests.support.projects import text_recipe
from tests.support.tables import write_table
from trainshed.data.loader.batches import open_batches
from trainshed.errors import InputError


@pytest.fixture
def project(local_project, tmp_path):
    return local_project(**hooks_recipe(tmp_path, "unusual:build"))


def started_from(project, spark, earlier, settings, run_id="later"):
    return project.train(spark, run_id, settings | {"train.init_from": project.publish(earlier), "train.steps": 0})


@pytest.mark.parametrize("name", ["towers", "own_code", "adapted"])
def test_a_model_starts_as_the_one_that_it_published(spark, project, name):
    earlier = project.train(spark, "earlier", {"model.args.name": name, "train.learning_rate": 0.3})
    later = started_from(project, spark, earlier, {"model.args.name": name, "seed": 5})
    rows = {"x": np.random.default_rng(0).normal(size=(5, 4))}
    np.testing.assert_allclose(later.model(rows), earlier.model(rows), atol=1e-6)
    assert all(np.any(weight) for weight in later.model.trainable_weights if weight.name == "lora_kernel_a")


def test_layers_that_could_be_either_are_refused(spark, project):
    earlier = project.train(spark, "earlier", {"model.args.name": "towers", "train.steps": 0})
    with pytest.raises(InputError, match="'up/hidden' could start from 'left/hidden' or 'right/hidden'"):
        started_from(project, spark, earlier, {"model.args.name": "renamed_towers"})


def test_a_normalisation_computes_with_the_weights_that_it_was_given(spark, project, tmp_path):
    rows = np.random.default_rng(0).normal(3, 2, size=(9, 4)).astype("float32")
    earlier = keras.Sequential(
        [keras.Input((4,)), keras.layers.Normalization(name="norm"), keras.layers.Dense(3, name="out")]
    )
    earlier.layers[0].adapt(rows)
    earlier.save(tmp_path / "earlier.keras")
    settings = {
        "model.args.name": "normalised",
        "train.init_from": str(tmp_path / "earlier.keras"),
        "train.learning_rate": 0,
    }
    for steps in (1, 2):
        later = project.train(spark, "later", settings | {"train.steps": steps})
        np.testing.assert_allclose(later.model({"x": rows}), earlier(rows), atol=1e-6)


def days_table(file, cities, classes, shift):
    rows = np.arange(120)
    columns = {
        "city": [cities[n % len(cities)] for n in rows],
        "age": np.sin(rows) + shift,
        "plan": [classes[n // 7 % len(classes)] for n in rows],
    }
    pq.write_table(pa.table(columns), file)
    return str(file)


@pytest.mark.parametrize("builder", [None, "mlp"], ids=["default model", "one vector"])
@pytest.mark.parametrize(
    "classes", [("gold", "none", "plus"), ("basic", "free", "gold", "plus")], ids=["swapped", "grown"]
)
def test_categories_numbers_and_classes_keep_their_meaning_on_the_next_days_data(
    spark, local_project, tmp_path, builder, classes
):
    monday = days_table(tmp_path / "monday.parquet", ["Bern", "Lima", "Oslo"], ("free", "gold", "plus"), 0)
    tuesday = days_table(tmp_path / "tuesday.parquet", ["Oslo", "Oslo", "Accra", "Lima"], classes, 3)
    recipe = {
        "data": {"train": monday, "label": "plan", "order": "source", "holdout": 0},
        "model": {"builder": builder},
    }
    project = local_project(**recipe, train={"steps": 5, "batch_size": 120})
    earlier = project.train(spark, "monday")
    later = started_from(project, spark, earlier, {"data.train": tuesday})
    city, age = later.prepared.schema.inputs
    values = city.fitted.get("values") or json.loads(later.prepared.read(city.file))
    assert (values, age.fitted) == (["Bern", "Lima", "Oslo", "Accra"], earlier.prepared.schema.inputs[1].fitted)

    def scores(built, rows):
        # The mean over an ensemble's members keeps no odds exactly, and each member does.
        shares = keras.ops.softmax(built.model(rows)) if builder else built.model.ensemble.members()(rows)
        outputs = np.log(shares)
        return dict(zip(built.prepared.schema.label.column.names, outputs.T, strict=True))

    batch = next(open_batches(earlier.prepared, "train", earlier.run.recipe, 0, 1, tmp_path).scoring(0, 1))
    fed = earlier.parts.feed(batch, False)
    rows = fed["features"] if builder else {name: fed[key] for name, key in earlier.prepared.schema.input_keys.items()}
    before, now = scores(earlier, rows), scores(later, np.insert(rows, 0, 0, axis=1) if builder else rows)
    np.testing.assert_allclose(now["gold"] - now["plus"], before["gold"] - before["plus"], atol=1e-5)


def test_the_default_model_keeps_its_widths_as_a_vocabulary_grows(spark, local_project, tmp_path):
    cities = [f"city {n}" for n in range(120)]
    few, many = (days_table(tmp_path / f"{n}.parquet", cities[:n], ("a", "b"), 0) for n in (60, 120))
    data = {"train": few, "label": "plan", "inputs": {"city": {"type": "category", "min_count": 1}}}
    project = local_project(data=data, train={"steps": 2})
    earlier = project.train(spark, "few")
    later = started_from(project, spark, earlier, {"data.train": many})
    assert later.prepared.schema.inputs[0].column.size > 100
    rows = {"city": np.arange(earlier.prepared.schema.inputs[0].column.size)}
    np.testing.assert_allclose(later.model(rows), earlier.model(rows), atol=1e-6)


def test_a_column_that_was_constant_on_the_first_day_is_taken_in_later(spark, local_project, tmp_path):
    def day(name, offers):
        return str(write_table(tmp_path / name, {"size": [*range(8)] * 5, "offer": offers, "y": ["a", "b"] * 20}))

    project = local_project(data={"train": day("1.csv", ["none"] * 40), "label": "y"}, train={"steps": 2})
    earlier = project.train(spark, "first")
    later = started_from(project, spark, earlier, {"data.train": day("2.csv", ["none", "sale"] * 20)})
    assert [[each.name for each in run.prepared.schema.inputs] for run in (earlier, later)] == [
        ["size"],
        ["size", "offer"],
    ]


def test_words_keep_their_rows_and_new_ones_get_new_rows(spark, local_project, tmp_path):
    project = local_project(**text_recipe(tmp_path, steps=3))
    earlier = project.train(spark, "earlier")
    more = make_text(tmp_path / "more.txt", ["zebra zebra yak " + earlier.prepared.vocabulary[-1]] * 40)
    later = started_from(project, spark, earlier, {"data.train": str(more), "seed": 5})
    known = len(earlier.prepared.vocabulary)
    assert list(later.prepared.vocabulary) == [*earlier.prepared.vocabulary, "zebra", "yak"]
    tokens = np.arange(known, dtype="int32")[None]
    np.testing.assert_allclose(later.parts.publish()(tokens)[..., :known], earlier.parts.publish()(tokens), atol=1e-6)
