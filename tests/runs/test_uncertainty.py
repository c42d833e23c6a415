"""Intervals and tests are held to their stated rates, on seeded samples of which the truth is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from tests.support.jackknife import MODES, Scored, scores_of
from trainshed.runs.uncertainty import differences, intervals_of


def sample(chance, rows, share, noise=0.0):
    truth = chance.random(rows) < share
    return truth, expit(
        logit(share) + 2 * (2 * truth - 1 + chance.normal(size=rows)) + noise * chance.normal(size=rows)
    )


@pytest.mark.parametrize(("rows", "share"), [(200, 0.5), (500, 0.2), (3000, 0.01)])
def test_an_interval_covers_the_truth_95_times_in_100(rows, share):
    chance = np.random.default_rng(0)
    truth = scores_of(*sample(chance, 1_000_000, share))
    found = [Scored(*sample(chance, rows, share)).intervals for _ in range(600)]
    covered = {name: np.mean([each[name][0] <= truth[name] <= each[name][1] for each in found]) for name in found[0]}
    print(covered)
    assert len(covered) == 5
    assert all(0.92 <= each <= 0.98 for each in covered.values()), covered


def test_a_perfect_score_on_few_rows_is_not_certain():
    truth = np.arange(40) % 2 == 0
    intervals = Scored(truth, np.where(truth, 0.9, 0.1)).intervals
    assert intervals["accuracy"] == pytest.approx((0.907, 1), abs=0.001)
    assert intervals["auc"] == pytest.approx((0.830, 1), abs=0.001)


def test_one_block_gives_no_interval_of_a_loss():
    assert intervals_of({"samples": 1, "loss": 2.0}, {"samples": [1, 0], "loss": [2.0, None]}) == {}


@pytest.mark.parametrize(("rows", "share"), [(1000, 0.01), (5000, 0.01), (300, 0.5)])
@pytest.mark.parametrize("spread", [0.01, 1.0])
def test_few_random_models_beat_the_baseline(rows, share, spread):
    chance = np.random.default_rng(1)

    def guess():
        return Scored(chance.random(rows) < share, expit(logit(share) + spread * chance.normal(size=rows)))

    passed = np.mean([guess().beats_baseline(share) for _ in range(200)])
    print(passed)
    assert passed <= 0.05
    assert Scored(*sample(chance, rows, share)).beats_baseline(share)


@pytest.mark.parametrize(("rows", "share"), [(2000, 0.01), (400, 0.5)])
def test_of_two_equal_models_one_is_seldom_clearly_worse_and_a_broken_one_is(rows, share):
    chance = np.random.default_rng(2)

    def is_worse(noise):
        truth, chances = sample(chance, rows, share)
        ours, theirs = (expit(logit(chances) + each * chance.normal(size=rows)) for each in (noise, 0.5))
        return bool(differences(Scored(truth, ours).replicates, Scored(truth, theirs).replicates, MODES)[1])

    assert np.mean([is_worse(0.5) for _ in range(200)]) <= 0.05
    assert all(is_worse(4) for _ in range(10))
