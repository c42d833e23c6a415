"""Thirty days of retraining, with the real split and the real rules for `latest`, and a model that forgets nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from tests.support.jackknife import MODES, Scored
from tests.support.preparing import prepare, table_of
from trainshed.data.shards.prepared import DATA_PROFILE
from trainshed.data.shards.schema import SIDE
from trainshed.runs.promotion import Latest
from trainshed.runs.promotion_rules import by_default
from trainshed.runs.stage_results import Comparison, EvaluateResult
from trainshed.runs.uncertainty import differences
from trainshed.store import Location
from trainshed.store.records import write_record

DAYS, NEW_ROWS, WINDOW = 30, 400, 5
INPUTS = ["a", "b", "c"]


class Model:
    """Knows the label of every row that it or its ancestors trained on, so any leak shows."""

    def __init__(self, rows, inputs, parent):
        self._known = (parent._known if parent else {}) | dict(zip(rows.a, rows.y, strict=True))
        self._inputs, self._line = inputs, LogisticRegression().fit(rows[inputs], rows.y)

    def chances(self, rows):
        guessed = self._line.predict_proba(rows[self._inputs])[:, 1]
        return np.clip([self._known.get(a, guess) for a, guess in zip(rows.a, guessed, strict=True)], 0.01, 0.99)


class Team:
    def __init__(self, spark, folder, signal, **data):
        self._spark, self._folder, self._chance, self._data = spark, folder, np.random.default_rng(0), data
        self._rows = pd.DataFrame(self._chance.normal(size=((DAYS + WINDOW) * NEW_ROWS, 3)).round(9), columns=INPUTS)
        self._rows["y"] = self._chance.random(len(self._rows)) < expit(signal * (self._rows.a + 2 * self._rows.b))
        self.latest = self._model = None

    def _export(self, day):
        """A rolling window, in a new order, with some rows several times and under new numbers."""
        rows = self._rows[day * NEW_ROWS : (day + WINDOW) * NEW_ROWS]
        rows = rows.loc[rows.index.repeat(self._chance.choice([1, 1, 2, 5], len(rows)))]
        rows = rows.sample(frac=1, random_state=day).reset_index(drop=True)
        rows.to_csv(self._folder / f"{day}.csv", index_label="id", index=day % 3 == 2)
        return rows

    def train(self, day, inputs=INPUTS, is_broken=False, warm=True):
        rows, run = self._export(day), Location(str(self._folder / f"run{day}"))
        keys = {"data.train": self._folder / f"{day}.csv", "data.label": "y", "data.holdout": None} | self._data
        prepared = prepare(
            self._spark, self._folder, keys | {"train.init_from": (warm and self.latest and self.latest.model) or None}
        )
        write_record(run / DATA_PROFILE, prepared.manifest)
        for file in prepared.manifest.key_files:
            (prepared.folder / file.name).copy_to(run / file.name)
        tables = table_of(prepared), table_of(prepared, "validation")
        train, held = (rows.loc[[int(each.split(":")[-1]) for each in t["SampleID"].to_pylist()]] for t in tables)
        assert not set(train.a) & set(held.a)
        model = Model(
            train.assign(b=train.b.to_numpy()[::-1]) if is_broken else train, inputs, self._model if warm else None
        )

        def scored(one):
            return Scored(held.y.to_numpy(), one.chances(held), tables[1][SIDE].to_numpy())

        ours, comparison = scored(model), None
        if self.latest:
            theirs = scored(self._model)
            better, worse = differences(ours.replicates, theirs.replicates, MODES)
            comparison = Comparison(
                latest=self.latest.run_id, ours=ours.scores, theirs=theirs.scores, better=better, worse=worse
            )
        evaluated = EvaluateResult(
            weights_sha256="",
            model_files=[],
            baselines={"validation": ours.baseline(train.y.mean())[0]},
            beats_baseline={"validation": ours.beats_baseline(train.y.mean())},
            comparison=comparison,
        )
        scores = {"test": {}, "validation": ours.scores}
        candidate = Latest(
            run_id=str(day), model=(run / "model/model.keras").uri, weights_sha256=str(day), scores=scores
        )
        return ours, by_default(candidate, self.latest, evaluated), (candidate, model)

    def promote(self, trained):
        self.latest, self._model = trained


@pytest.mark.parametrize("holdout", [None, pytest.param(300, marks=pytest.mark.extended)])
def test_a_coin_toss_never_scores_better_than_chance_allows(spark, tmp_path, holdout):
    team, beyond, earned = Team(spark, tmp_path, signal=0, **{"data.holdout": holdout}), 0, 0
    for day in range(DAYS):
        scored, verdict, trained = team.train(day)
        beyond, earned = beyond + (scored.intervals["accuracy"][0] > 0.5), earned + verdict.has_earned_it
        team.promote(trained)
    print(beyond, earned)
    # Chance alone, at 1 in 40, gives more than 2 of 30 once in 26 such months.
    assert max(beyond, earned) <= 2


def test_a_better_model_is_promoted_and_a_broken_day_is_not(spark, tmp_path):
    team, reasons = Team(spark, tmp_path, signal=2), []
    for day, options in enumerate([{"inputs": ["a"]}, {}, {}, {"is_broken": True}, {"inputs": ["c"]}, {}]):
        _, verdict, trained = team.train(3 * day, **options)
        reasons.append((verdict.has_earned_it, verdict.reason))
        if verdict.has_earned_it:
            team.promote(trained)
    expected = [
        "no other latest",
        "is clearly better",
        "not clearly worse",
        "is clearly worse",
        "no better than",
        "not clearly",
    ]
    assert [earned for earned, _ in reasons] == [True, True, True, False, False, True]
    assert all(words in reason for words, (_, reason) in zip(expected, reasons, strict=True)), reasons
