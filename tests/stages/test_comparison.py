"""`gate.beat_latest` scores the latest model on the new run's data. scikit-learn says what it should get there."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.support.commands import Project, in_process
from tests.support.data import make_image_folder, make_text, pictures, sentences
from tests.support.days import TRAIN, day_rows, write_day
from tests.support.projects import text_recipe
from tests.support.tables import write_table
from trainshed.api import load
from trainshed.runs.promotion import read_latest


def gate(**keys):
    return {"metric": "accuracy", "beat_latest": True} | keys


@pytest.mark.slow
def test_the_latest_model_meets_new_data_through_its_own_encoders_and_drift_is_named(tmp_path):
    project = Project(tmp_path, data={"train": "none", "label": "churn"}, train=TRAIN, gate=gate())
    project.run("monday", write_day(tmp_path / "1", day_rows(600, 1), day_rows(200, 2)), workers=1)
    # Other indices for the towns, another scale for the age, a class before the others, and a harder test.
    changed = {"towns": ("Aarau", "Aarau", "Aarau", "Chur", "Sion"), "shift": 15}
    train, test = day_rows(600, 3, **changed), day_rows(201, 4, 0.4, **changed)
    train["churn"] = ["gone" if n % 60 == 0 else each for n, each in enumerate(train["churn"])]
    output = project.run("tuesday", write_day(tmp_path / "2", train, test) | {"train.steps": 1}).output

    result, predicted = project.result("tuesday"), load("monday", project.store.uri).predict(pd.DataFrame(test))
    assert result["latest"]["samples"] == 201
    assert result["latest"]["accuracy"] == pytest.approx(metrics.accuracy_score(test["churn"], predicted["prediction"]))
    # Keras clips at 1e-7, and scikit-learn at the epsilon of the array's type.
    loss = metrics.log_loss(test["churn"], np.stack(predicted["probabilities"]).astype(float).clip(1e-7, 1))
    assert result["latest"]["loss"] == pytest.approx(loss, rel=1e-4)
    assert result["latest"]["accuracy"] < project.result("monday")["test"]["accuracy"] - 0.1
    assert f"does not beat the {result['latest']['accuracy']:.6g} of run monday on the same data" in result["declined"]
    assert sorted(result["drifted"]) == ["age", "town"]
    assert "Drift: " in output
    report = (project.folder("tuesday") / "report.html").read().decode()
    assert all(f'id="{name}"' in report for name in ("comparison", "drift", "drifted"))
    assert read_latest(project.store, "recipe").run_id == "monday"


@pytest.mark.extended
@pytest.mark.parametrize("holdout", [0.2, 70])
def test_a_regression_is_compared_on_the_very_rows_that_were_held_out(tmp_path, holdout):
    data = {"train": "none", "label": {"age": "number"}, "holdout": holdout}
    project = Project(tmp_path, data=data, train=TRAIN, gate=gate(metric="rmse", split="validation"))
    project.run("a", {"data.train": write_table(tmp_path / "a.csv", day_rows(300, 1))}, workers=1)
    rows = pd.DataFrame(day_rows(400, 2, shift=30))
    project.run("b", {"data.train": write_table(tmp_path / "b.csv", rows.to_dict("list"))})
    held = rows[rows["id"].isin(project.scored_ids("b", "validation"))]
    # One of them has, by chance, the inputs of a row that the first model trained on.
    first, inputs = pd.DataFrame(day_rows(300, 1)), ["usage", "town", "churn"]
    trained = first[first["id"].isin(project.scored_ids("a", "train"))]
    held = held[~pd.MultiIndex.from_frame(held[inputs]).isin(pd.MultiIndex.from_frame(trained[inputs]))]
    error = metrics.root_mean_squared_error(held["age"], load("a", project.store.uri).predict(held)["prediction"])
    result = project.result("b")
    assert (result["latest"]["samples"], result["published"]) == (len(held), True)
    assert result["latest"]["rmse"] == pytest.approx(error, rel=1e-4)

    project.run("c", {"data.train": write_table(tmp_path / "c.csv", rows.drop(columns="town").to_dict("list"))})
    declined = project.result("c")["promotion"]["reason"]
    assert all(words in declined for words in ("run b cannot be scored", "no column 'town'", "trainshed promote c"))


@pytest.mark.extended
def test_images_of_another_size_and_with_another_class(tmp_path):
    project = Project(tmp_path, data={"train": "none"}, train=TRAIN | {"steps": 20}, gate=gate(split="validation"))
    first = make_image_folder(tmp_path / "a", *pictures(80, (8, 8, 3), classes=3))
    project.run("a", {"data.train": first, "data.holdout": 20}, workers=1)
    second = make_image_folder(tmp_path / "b", *pictures(80, (12, 12, 3), classes=4, seed=1))
    (second / "class3").rename(second / "added")
    project.run("b", {"data.train": second, "data.holdout": 25})
    files = [second / name for name in project.scored_ids("b", "validation")]
    predicted = load("a", project.store.uri).predict([{"image": file} for file in files])["prediction"]
    accuracy = metrics.accuracy_score([file.parent.name for file in files], predicted)
    assert project.result("b")["latest"]["accuracy"] == pytest.approx(accuracy)


@pytest.mark.extended
def test_a_language_model_is_scored_with_its_own_vocabulary(tmp_path):
    project = Project(tmp_path, **text_recipe(tmp_path), gate=gate(metric="perplexity"))
    project.run("a", workers=1)
    project.run("b", {"data.train": make_text(tmp_path / "more.txt", sentences(50, words=60, seed=3))})
    latest, own = project.result("b")["latest"], project.result("a")["test"]
    # Its own score carried the state from one window into the next, which a published model does not.
    assert (latest["samples"], latest["perplexity"]) == (own["samples"], pytest.approx(own["perplexity"], rel=0.05))


@pytest.mark.slow
def test_no_model_is_scored_on_a_row_that_it_or_its_parent_has_trained_on(tmp_path):
    chance = np.random.default_rng(0)
    rows = pd.DataFrame(chance.normal(size=(500, 12)).round(4)).add_prefix("x").assign(y=chance.random(500) < 0.5)
    rows[:400].to_csv(tmp_path / "monday.csv", index=False)
    rows[::-1].to_csv(tmp_path / "tuesday.csv", index=False)
    data, train = {"train": tmp_path / "monday.csv", "label": "y"}, {"epochs": 80, "learning_rate": 0.01}
    # This version publishes its last step, by which it knows its rows by heart.
    project = Project(tmp_path, data=data, model={"version": 1}, train=train)
    assert "The model overfits" in project.run("monday", workers=1).output
    in_process("promote", "monday", "--store", project.store)
    held = set(rows.x0[[int(each.split(":")[1]) for each in project.scored_ids("monday", "validation")]])
    # A larger share takes in rows that Monday's model knows by heart.
    changed = {"data.train": tmp_path / "tuesday.csv", "data.holdout": 0.5, "train.epochs": 1}
    project.run("cold", changed)
    project.run("warm", changed | {"train.init_from": "latest:recipe"}, workers=1)
    cold, warm = project.result("cold"), project.result("warm")
    scored = set(rows.x0[[499 - int(each.split(":")[1]) for each in project.scored_ids("warm", "validation")]])
    assert held <= scored <= held | set(rows.x0[400:])
    assert cold["latest"]["samples"] == warm["validation"]["samples"] == len(scored)
    assert warm["not_scored"] == {"validation": cold["validation"]["samples"] - len(scored)}
    low, high = warm["intervals"]["validation"]["accuracy"]
    assert low < 0.5 < high
    assert "no better than a predictor" in warm["promotion"]["reason"]
