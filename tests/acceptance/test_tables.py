"""The default model on public tables, untuned, against scikit-learn's scores of its predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import metrics

from tests.support.commands import in_process, scored_ids
from tests.support.data import SHARED, needs_shared
from tests.support.serving import assert_agree, raw_answers
from trainshed.api import load

pytestmark = [pytest.mark.acceptance, needs_shared]

ADULT = "age workclass fnlwgt education years marital occupation relationship race sex gain loss hours country income"
TIDY = """
from pyspark.sql import functions


def labels(frame):
    return frame.withColumn("income", functions.rtrim(frame.income, functions.lit(".")))
"""


def trained(folder, data, **recipe):
    (folder / "tidy.py").write_text(TIDY)
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"data": data, **recipe}))
    in_process("run", "recipe.yaml", "--run-id=one", cwd=folder)
    result = json.loads((folder / "trainshed-store/runs/one/result.json").read_text())
    print(
        {key: result[key] for key in ("steps", "workers", "test", "validation", "reference", "not_scored", "warnings")}
    )
    return result


@pytest.mark.parametrize(
    ("name", "data", "score", "floor"),
    [
        (
            "adult",
            {"label": "income", "csv": {"names": ADULT.split(), "missing": "?"}, "prepare": "tidy:labels"},
            "auc",
            0.923,
        ),
        ("telco", {"label": "Churn"}, "auc", 0.832),
        ("clothing-reviews", {"label": "Recommended IND", "exclude": "Rating"}, "auc", 0.923),
        ("banking77", {"label": "category"}, "accuracy", 0.9097),
    ],
    ids=["adult", "telco", "clothing-reviews", "banking77"],
)
def test_a_public_table_as_it_is(tmp_path, name, data, score, floor):
    files = ("adult.data", "adult.test") if name == "adult" else ("train.csv", "test.csv")
    train, test = (str(SHARED / name / file) for file in files)
    result = trained(tmp_path, data | {"train": train, "test": test})
    found = result["test"][score]
    assert found >= floor

    in_process("predict", "one", test, "--output=out", "--format=parquet", cwd=tmp_path)
    rows = pd.read_parquet(tmp_path / "out")
    # The adult's function numbers its rows anew, in their order.
    rows = rows.iloc[[int(each.rpartition(":")[2]) for each in scored_ids(result, "test")]]
    options = {"names": ADULT.split(), "skiprows": 1} if name == "adult" else {}
    truth = pd.read_csv(test, **options)[data["label"]][[int(key.rpartition(":")[2]) for key in rows["SampleID"]]]
    if score == "auc":
        expected = metrics.roc_auc_score(truth, [pair[1] for pair in rows["probabilities"]])
    else:
        expected = metrics.accuracy_score(truth, rows["prediction"])
    print("scikit-learn:", expected)
    assert found == pytest.approx(expected, abs=1e-3)


def test_taxi_rides_from_tfrecords(tmp_path):
    result = trained(tmp_path, {"train": str(SHARED / "taxi-tfrecords"), "label": "tips", "holdout": 0.1})
    # The default model's loss is relative to the label's spread, so its mean alone would have a loss of about 1.
    assert result["validation"]["loss"] < 0.6


def test_split_by_time_the_score_is_near_that_of_the_following_quarter(tmp_path):
    rows = pd.read_csv(SHARED / "bike/hour.csv")
    is_later = pd.to_datetime(rows.dteday, format="%m/%d/%y") >= "2012-10-01"
    rows[~is_later].to_csv(tmp_path / "known.csv", index=False)
    data = {"train": "known.csv", "label": "cnt", "exclude": ["casual", "registered"], "split_by": {"time": "dteday"}}
    reported = trained(tmp_path, data)["validation"]["rmse"]
    answers = load("one", str(tmp_path / "trainshed-store")).predict(rows[is_later])
    later = metrics.root_mean_squared_error(rows.cnt[is_later], answers.prediction)
    print("the following quarter:", later)
    assert reported == pytest.approx(later, rel=0.25)


def test_a_recall_that_is_chosen_on_validation_holds_on_the_test_rows_in_every_form(tmp_path):
    import mlflow.pyfunc

    files = {split: str(SHARED / f"fraud/{split}.csv.gz") for split in ("train", "test")}
    data = files | {"label": "FraudFound_P", "exclude": "PolicyNumber"}
    result, rows = trained(tmp_path, data, evaluate={"threshold": {"recall": 0.8}}), pd.read_csv(files["test"])
    assert result["test"]["auc"] >= 0.845
    assert 0.72 <= result["test"]["recall"] <= 0.88
    in_process("predict", "one", files["test"], "--output=out", "--format=parquet", cwd=tmp_path)
    model = tmp_path / "trainshed-store/runs/one/model"
    forms = [pd.read_parquet(tmp_path / "out"), load(model).predict(rows), raw_answers(model, rows)]
    for answers in (*forms, mlflow.pyfunc.load_model(str(model)).predict(rows)):
        assert metrics.recall_score(rows.FraudFound_P, answers.prediction) == pytest.approx(result["test"]["recall"])
    for column, slices in result["slices"].items():
        found = rows.assign(right=forms[0].prediction == rows.FraudFound_P).groupby(column).right.mean()
        assert {value: scores["accuracy"] for value, scores in slices.items()} == pytest.approx(found.to_dict())


def test_intervals_cover_the_test_rows_and_planted_noise_ranks_last(tmp_path):
    chance, label = np.random.default_rng(0), "median_house_value"
    for split in ("train", "test"):
        rows = pd.read_csv(SHARED / f"tables/california/{split}.csv")
        (rows := rows.assign(noise=chance.normal(size=len(rows)))).to_csv(tmp_path / f"{split}.csv", index=False)
    result = trained(tmp_path, {"train": "train.csv", "test": "test.csv", "label": label}, evaluate={"interval": 0.9})
    answers = load(model := tmp_path / "trainshed-store/runs/one/model").predict(rows)
    print("covered:", covered := rows[label].between(answers.lower, answers.upper).mean(), result["importance"])
    assert 0.87 <= covered <= 0.93
    assert list(result["importance"])[-1] == "noise"
    assert_agree(raw_answers(model, rows), answers)
