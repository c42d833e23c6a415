import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from trainshed.config.evaluate import Goal
from trainshed.errors import TrainshedError
from trainshed.worker.analysis.decisions import interval_for, threshold_for
from trainshed.worker.analysis.importance import searched


@pytest.mark.parametrize("seed", range(20))
def test_a_threshold_is_the_best_point_of_scikit_learns_curve(seed):
    chance = np.random.default_rng(seed)
    shares = (0.01 + 0.98 * chance.random(300) ** 2).round(2)
    truth = chance.random(300) < shares
    precisions, recalls, _ = (each[:-1] for each in precision_recall_curve(truth, shares))

    def reached(goal):
        flagged = shares >= threshold_for(goal, truth, shares)
        return truth[flagged].mean(), flagged[truth].mean()

    assert reached(Goal(recall=0.8))[1] == recalls[recalls >= 0.8].min()
    precision, recall = reached(Goal(precision=0.6))
    assert (precision >= 0.6, recall) == (True, recalls[precisions >= 0.6].max())
    precision, recall = reached("f1")
    assert precision * recall / (precision + recall) == pytest.approx(
        np.nanmax(precisions * recalls / (precisions + recalls + 1e-12))
    )


def test_a_precision_out_of_reach_is_refused_with_the_best_one():
    with pytest.raises(TrainshedError, match=r"no threshold reaches a precision of 0\.9 .* The best is 0\.5\. "):
        threshold_for(Goal(precision=0.9), np.array([False, True, False]), np.array([0.9, 0.8, 0.1]))


@pytest.mark.parametrize("rows", [19, 100, 2000])
@pytest.mark.parametrize("spread", [0, 1])
def test_intervals_cover_what_they_promise_on_average(rows, spread):
    chance, covered = np.random.default_rng(rows), []
    for _ in range(200):
        predictions = chance.random(rows + 200) * spread
        truth = predictions + chance.exponential(0.2 + predictions) - 0.3
        found = interval_for(0.9, truth[:rows], predictions[:rows])
        below, above = (np.interp(predictions, found.predictions, each) for each in (found.below, found.above))
        covered.append(((predictions - below <= truth) & (truth <= predictions + above))[rows:].mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_among_thousands_of_columns_the_important_ones_are_found_in_few_passes():
    worth, passes = {"c7": 3.0, "c1200": 5.0, "c1999": 1.0}, []

    def rise_of(names):
        passes.append(names)
        return sum(worth.get(name, 0) for name in names)

    assert list(searched([f"c{number}" for number in range(2000)], rise_of))[:3] == ["c1200", "c7", "c1999"]
    assert len(passes) <= 128
