"""Thresholds, intervals, slices, calibration and importance in whole runs, beside scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from tests.support.commands import Project
from tests.support.projects import table_recipe
from tests.support.serving import assert_agree, by_command, raw_answers
from trainshed.api import load

LOSES = "<b>loses</b>"


def claims(rows, seed):
    """One claim in ten is fraud, which sorts before `ok`. Nothing tells it in the west."""
    chance = np.random.default_rng(seed)
    table = pd.DataFrame({"amount": chance.normal(size=rows).round(4), "noise": chance.random(rows).round(4)})
    table["region"], table["sex"] = chance.choice(["north", "west", LOSES], rows), chance.choice(["f", "m"], rows)
    table["visits"] = chance.integers(0, 3, rows)
    odds = np.where(table.region == "west", -2, 3 * table.amount + 1.5 * table.visits - 6.5)
    return table.assign(y=np.where(chance.random(rows) < 1 / (1 + np.exp(-odds)), "fraud", "ok"))


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    folder, test = tmp_path_factory.mktemp("fraud"), claims(1500, 1)
    claims(3000, 0).to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    data = {"train": folder / "train.csv", "test": folder / "test.csv", "label": "y", "exclude": "sex", "holdout": 0.3}
    evaluate = {"threshold": {"recall": 0.8}, "slices": ["region", "sex", "visits"]}
    gate = {"metric": "auc", "threshold": 0.7, "slice": "region"}
    project = Project(folder, data=data, train={"steps": 100}, evaluate=evaluate, gate=gate)
    output = project.run("r").output
    answers = by_command(project, "r", folder / "test.csv", folder / "out")
    rows = test.assign(
        chosen=answers.prediction, share=np.stack(answers.probabilities)[:, 0], is_fraud=test.y == "fraud"
    )
    return project, project.result("r"), rows, output


def test_a_threshold_is_about_the_rare_class_and_the_scores_are_those_of_the_answers(fraud):
    _, result, rows, output = fraud
    flagged = rows.chosen == "fraud"
    assert flagged.tolist() == (rows.share >= result["threshold"]).tolist()
    assert 0.8 <= result["validation"]["recall"] < 0.83
    for name in ("accuracy", "precision", "recall", "f1"):
        assert result["test"][name] == pytest.approx(getattr(metrics, f"{name}_score")(rows.is_fraud, flagged))
    assert result["test"]["pr_auc"] == pytest.approx(
        metrics.average_precision_score(rows.is_fraud, rows.share), abs=1e-3
    )
    assert "Test:  auc " in output
    assert f"finds {(flagged & rows.is_fraud).sum()} of the {rows.is_fraud.sum()} rows where y is fraud" in output


def test_slices_and_calibration_are_those_of_pandas_and_scikit_learn(fraud):
    _, result, rows, _ = fraud
    for column in ("region", "sex", "visits"):
        groups = {str(value): some for value, some in rows.groupby(column)}
        assert result["slices"][column].keys() == groups.keys()
        for value, some in groups.items():
            expected = {"samples": len(some), "auc": metrics.roc_auc_score(some.is_fraud, some.share)}
            expected["recall"] = metrics.recall_score(some.is_fraud, some.chosen == "fraud")
            assert {n: result["slices"][column][value][n] for n in expected} == pytest.approx(expected, abs=1e-3)
    found = [[each[name] for each in result["calibration"]] for name in ("observed", "predicted")]
    np.testing.assert_allclose(
        found, calibration_curve(rows.is_fraud, rows.share, n_bins=10, strategy="quantile"), 1e-4
    )
    assert [*result["importance"]][::3] == ["amount", "noise"]
    assert result["reference"]["auc"] == pytest.approx(result["test"]["auc"], abs=0.1)


def test_the_report_leads_with_the_decision_and_keeps_text_as_text(fraud):
    project, result, _, _ = fraud
    assert "Where 'region' is 'west'" in result["declined"]
    report = (project.folder("r") / "report.html").read().decode()
    parts = ["Not promoted", *(f'id="{name}"' for name in ("scores", "reference", "confusion", "slices", "importance"))]
    parts += ['id="calibration"', 'id="worst"', 'id="columns"', "<h2>Curves", "<h2>Time"]
    assert sorted(parts, key=report.index) == parts
    assert LOSES not in report


def test_another_threshold_needs_no_training_and_is_another_version_in_every_form(fraud, caplog):
    project, first, rows, _ = fraud
    output = project.run("r", {"evaluate.threshold": 0.3, "gate.slice": {"region": "north"}}, workers=1).output
    result = project.result("r")
    assert "Training already stands" in output
    assert (result["threshold"], result["published"]) == (0.3, True)
    assert result["weights_sha256"] != first["weights_sha256"]
    model = load("latest:recipe", project.store.uri)
    answers = model.predict(rows)
    assert (answers.prediction == "fraud").tolist() == (rows.share >= 0.3).tolist()
    assert_agree(raw_answers(project.folder("r").local_path / "model", rows), answers)
    some = rows[:20].to_dict("records")
    assert_agree(pd.concat([model.predict([row]) for row in some * 2]), pd.concat([answers[:20]] * 2))
    for _ in range(2):
        caplog.clear()
        model.predict([some[0] | {"region": "south"}])
        assert "100.0% of the values of 'region' were unseen" in caplog.text


def test_a_model_of_your_own_gets_intervals_and_is_told_that_trees_beat_it(tmp_path):
    recipe, chance = table_recipe(tmp_path), np.random.default_rng(0)
    for split, count in (("train", 4000), ("test", 2000)):
        rows = pd.DataFrame({"x": chance.uniform(0, 2, count), "y": chance.random(count), "side": "north"})
        rows["price"] = 3 * rows.x + np.sin(9 * rows.x) + chance.normal(size=count) * rows.x
        rows.to_parquet(tmp_path / f"{split}.parquet")
    recipe["data"]["holdout"] = 0.4
    project = Project(tmp_path, **recipe, evaluate={"interval": 0.8})
    project.run("r", workers=1)
    result, answers = project.result("r"), load(project.folder("r").local_path / "model").predict(rows)
    assert result["coverage"] == pytest.approx(rows.price.between(answers.lower, answers.upper).mean(), abs=1e-3)
    assert result["coverage"] == pytest.approx(0.8, abs=0.04)
    widths = answers.upper - answers.lower
    assert widths[rows.x > 1.6].mean() > 1.5 * widths[rows.x < 0.4].mean()
    assert_agree(raw_answers(project.folder("r").local_path / "model", rows), answers)
    assert next(iter(result["importance"])) == "x"
    assert any("gradient boosting beats this model: rmse" in each for each in result["warnings"])
