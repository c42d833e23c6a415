"""Whole runs on tables: from a CSV file with no builder, and from a query with a model of the user's own."""

import json
import random

import numpy as np
import pytest
from pyspark.sql import SparkSession
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

from tests.support.commands import Project, in_process
from tests.support.data import encoded, pictures
from tests.support.kills import run_with_kills
from tests.support.projects import FaultyProject
from tests.support.tables import write_table


def predicted(run, folder, *inputs):
    output = in_process("predict", run, *inputs, "--workers=1", "--output", folder)
    return output, [
        json.loads(line) for part in sorted(folder.glob("part-*")) for line in part.read_text().splitlines()
    ]


@pytest.mark.slow
def test_the_bundled_table_trains_and_its_auc_is_scikit_learns(tmp_path):
    output = in_process("run", "breast-cancer", "--run-id=one", cwd=tmp_path)
    assert "mean_radius: number" in output
    run = tmp_path / "trainshed-store/runs/one"
    _, rows = predicted(run, tmp_path / "out", "bundled://breast-cancer/test.csv")
    expected = roc_auc_score(load_breast_cancer().target[::5] == 0, [row["probabilities"][1] for row in rows])
    assert 0.98 < json.loads((run / "result.json").read_text())["test"]["auc"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_predict_gives_each_row_its_own_id_and_names_unseen_categories(tmp_path):
    cities = ["Bern", "Zug"] * 50
    file = write_table(tmp_path / "train.csv", {"city": cities, "size": range(100), "y": [city[0] for city in cities]})
    project = Project(tmp_path, data={"train": file, "label": "y"}, train={"steps": 60})
    project.run("cities", workers=1)
    write_table(tmp_path / "new/a/rows.csv", {"size": [1, 2], "City": ["Zug", "Bern"]})
    write_table(tmp_path / "new/b/rows.csv", {"city": ["BERN", "Zug"], "size": [None, 4]})
    output, rows = predicted(project.folder("cities"), tmp_path / "out", tmp_path / "new")
    assert [row["SampleID"] for row in rows] == ["a/rows.csv:0", "a/rows.csv:1", "b/rows.csv:0", "b/rows.csv:1"]
    assert [rows[n]["prediction"] for n in (0, 1, 3)] == ["Z", "B", "Z"]
    assert "25.0% of the values of 'city' were unseen" in output
    assert json.loads((tmp_path / "out/_manifest.json").read_text())["unseen"] == {"city": 0.25}


@pytest.mark.extended
def test_three_inputs_and_two_outputs_from_a_query_resume_exactly_and_agree_on_any_workers(spark, tmp_path):
    images, kinds = pictures(120, (6, 6, 3))
    sizes = np.random.default_rng(0).normal(size=120)
    columns = {"item": range(120), "photo": list(map(encoded, images)), "shelf": list("abc") * 40, "size": sizes}
    file = write_table(tmp_path / "items.parquet", columns | {"kind": kinds, "price": 500 + 40 * sizes})
    SparkSession(spark).read.parquet(str(file)).createOrReplaceGlobalTempView("items")
    query = "SELECT * FROM global_temp.items WHERE item % 4 {} 0"
    data = {"train": {"sql": query.format(">")}, "test": {"sql": query.format("=")}, "id": "item"}
    data |= {"inputs": {"photo": "image", "shelf": "category", "size": "number"}}
    data |= {"label": {"kind": "class", "price": {"type": "number", "standardise": True}}}
    train = {"steps": 80, "batch_size": 16, "learning_rate": 0.1}
    project = FaultyProject(tmp_path, data=data, transform={}, model={"builder": "columns:shop"}, train=train)

    project.run("two")
    run_with_kills(project, "killed", ["chief", "other worker"], random.Random(0))
    result = project.result("killed")
    assert (result["restarts"], result["weights_sha256"]) == (2, project.result("two")["weights_sha256"])
    assert (result["test"]["kind/accuracy"], result["test"]["price/rmse"] < 15) == (1, True)
    project.run("one", workers=1)
    project.run("three", workers=3)
    np.testing.assert_allclose(project.weights("three"), project.weights("one"), atol=1e-5)

    _, rows = predicted(project.folder("one"), tmp_path / "out", "--sql", query.format("="))
    assert [(row["SampleID"], row["kind/prediction"]) for row in rows] == [(str(n), kinds[n]) for n in range(0, 120, 4)]
    errors = [row["price/prediction"] for row in rows] - (500 + 40 * sizes[::4])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(project.result("one")["test"]["price/rmse"], rel=1e-3)
