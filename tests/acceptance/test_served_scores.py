"""On every public table, `load` gives the reported score from the test rows as pandas reads them."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.acceptance.test_tables import ADULT
from tests.support.commands import Project
from tests.support.data import SHARED, needs_shared
from trainshed.api import load

pytestmark = [pytest.mark.acceptance, needs_shared]

LABELS = {
    "adult": "income",
    "banking77": "category",
    "bike": "cnt",
    "clothing-reviews": "Recommended IND",
    "e2e": "length",
    "fraud": "FraudFound_P",
    "lastfm": "is_odd",
    "parkinsons": "total_UPDRS",
    "snips": "intent",
    "telco": "Churn",
    "tables/attrition": "Attrition",
    "tables/beans": "Class",
    "tables/california": "median_house_value",
    "tables/concrete": "strength",
    "tables/phoneme": "sound",
    "tables/shoppers": "Revenue",
}


def files_of(name, folder):
    """Returns the training and the test file. Their inputs keep the cells as published."""
    train, test, source = folder / "train.csv", folder / "test.csv", SHARED / name
    if name == "adult":
        # Only the test file ends its labels with a full stop.
        test.write_text((source / "adult.test").read_text().replace("K.\n", "K\n"))
        return source / "adult.data", test
    if name in ("bike", "parkinsons"):
        header, *lines = next(source.iterdir()).read_text().splitlines(keepends=True)
        train.write_text("".join([header, *(line for n, line in enumerate(lines) if n % 5)]))
        test.write_text("".join([header, *lines[::5]]))
        return train, test
    if name in ("e2e", "lastfm"):
        # These have no class or number to predict, so they get one.
        for file in (train, test):
            rows = pd.read_csv(source / file.name, dtype=str)
            label = rows.ref.str.len() / 7 if name == "e2e" else rows.iloc[:, 1].astype(int) % 2
            rows.assign(**{LABELS[name]: label}).to_csv(file, index=False)
        return train, test
    return next(source.glob("train.*")), next(source.glob("test.*"))


def scores_of(truth, answers):
    if "probabilities" not in answers:
        found = answers.prediction
        return {"rmse": metrics.root_mean_squared_error(truth, found), "mae": metrics.mean_absolute_error(truth, found)}
    chances = np.stack(list(answers.probabilities))
    scores = {"accuracy": np.mean(truth == answers.prediction), "loss": metrics.log_loss(truth, chances)}
    return scores | ({"auc": metrics.roc_auc_score(truth, chances[:, 1])} if chances.shape[1] == 2 else {})


@pytest.mark.parametrize(("name", "label"), LABELS.items(), ids=LABELS)
def test_load_reproduces_the_reported_scores(tmp_path, name, label):
    train, test = files_of(name, tmp_path)
    data, options = {"train": train, "test": test, "label": label}, {"sep": "\t" if name == "parkinsons" else ","}
    if name == "adult":
        data["csv"], options = {"names": ADULT.split(), "missing": "?"}, {"names": ADULT.split(), "skiprows": 1}
    project = Project(tmp_path, data=data, train={"epochs": 2})
    project.run("one", workers=1)
    reported, model = project.result("one")["test"], load("one", project.store.uri)

    if name == "snips":
        frames = [pd.read_json(test, lines=True), pd.DataFrame(map(json.loads, test.read_text().splitlines()))]
    else:
        frames = [pd.read_csv(test, dtype=dtype, **options) for dtype in (None, str)]
    scored = [int(each.rpartition(":")[2]) for each in project.scored_ids("one", "test")]
    assert len(frames[0]) - len(scored) == project.result("one")["not_scored"].get("test", 0)
    frames = [frame.iloc[scored].reset_index(drop=True) for frame in frames]
    truth = frames[0][label].str.strip() if name == "adult" else frames[0][label]
    for frame in frames:
        found = scores_of(truth, model.predict(frame))
        print(name, {score: f"{reported[score]:.6g} {value - reported[score]:+.1e}" for score, value in found.items()})
        # float32 holds seven digits of a house's price.
        assert found == pytest.approx({score: reported[score] for score in found}, rel=1e-6, abs=1e-4)
