import numpy as np
import pytest
from scipy.special import log_softmax, logit
from sklearn import metrics

from trainshed.errors import InputError
from trainshed.training.interfaces import Outputs
from trainshed.training.metrics.classification import ClassCounts, Ranking


def totals_of(accumulator, labels, logits, workers=3):
    shares = []
    for rows in np.array_split(np.arange(len(labels)), workers):
        accumulator.reset()
        accumulator.update(Outputs(labels[rows], logits[rows], logits[rows]))
        shares.append(accumulator.totals())
    return [sum(parts) for parts in zip(*shares, strict=True)]


def two_classes(share, shape):
    chance = np.random.default_rng(0)
    labels = (chance.random(20_000) < share).astype(np.int32)
    scores = shape(chance.normal(size=len(labels)) + 1.5 * labels).astype(np.float32)
    return labels, np.stack([np.zeros_like(scores), scores], axis=1)


@pytest.mark.parametrize(
    ("share", "shape"),
    [
        pytest.param(0.3, lambda scores: scores, id="plain"),
        pytest.param(0.005, lambda scores: scores - 8, id="rare"),
        pytest.param(0.5, lambda scores: 5 * scores + 30, id="saturated"),
        pytest.param(0.5, lambda scores: scores / 100 - 1, id="narrow"),
        pytest.param(0.3, np.round, id="tied"),
        pytest.param(0.3, np.zeros_like, id="constant"),
    ],
)
def test_auc_and_average_precision_are_scikit_learns(share, shape):
    labels, logits = two_classes(share, shape)
    ranking = Ranking(["auc", "pr_auc"], [1])
    found = ranking.results(totals_of(ranking, labels, logits))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, logits[:, 1]), abs=2e-4)
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(labels, logits[:, 1]), abs=5e-3)
    assert ranking.results(totals_of(ranking, labels, logits, workers=1)) == found


def test_the_charts_follow_scikit_learns_curves():
    labels, logits = two_classes(0.3, lambda scores: scores)
    ranking = Ranking([], [1])
    charts = ranking.charts(totals_of(ranking, labels, logits))
    false, true, _ = metrics.roc_curve(labels, logits[:, 1])
    x, y = np.array(charts.roc[1:]).T
    np.testing.assert_allclose(y, np.interp(x, false, true), atol=0.005)
    precision, recall, _ = metrics.precision_recall_curve(labels, logits[:, 1])
    x, y = np.array(charts.precision_recall[1:-1]).T
    np.testing.assert_allclose(y, np.interp(x, recall[::-1], precision[::-1]), atol=0.01)


def test_several_classes_are_averaged_over_those_that_occur():
    chance = np.random.default_rng(1)
    labels = chance.choice(4, 3000, p=[0.6, 0.25, 0.1, 0.05])
    logits = (chance.normal(size=(3000, 6)) + 2 * np.eye(6)[labels] - [0, 0, 0, 0, 0, 50]).astype(np.float32)
    ranking, counts = Ranking(["auc", "pr_auc"], range(6)), ClassCounts(["precision", "recall", "f1"], range(6))
    one_hot, scores = np.eye(4)[labels], logit(np.exp(log_softmax(logits, axis=1)))[:, :4]
    expected = {
        "auc": metrics.roc_auc_score(one_hot, scores),
        "pr_auc": metrics.average_precision_score(one_hot, scores),
    }
    assert ranking.results(totals_of(ranking, labels, logits)) == pytest.approx(expected, abs=2e-4)
    macro = metrics.precision_recall_fscore_support(labels, logits.argmax(1), average="macro", zero_division=0)
    assert list(counts.results(totals_of(counts, labels, logits)).values()) == pytest.approx(macro[:3])


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("shift", [0, -100])
def test_precision_recall_and_f1_are_the_positive_classes(positive, shift):
    labels, logits = two_classes(0.3, lambda scores: scores + shift)
    counts = ClassCounts(["precision", "recall", "f1"], [positive])
    options = {"average": "binary", "pos_label": positive, "zero_division": 0}
    expected = metrics.precision_recall_fscore_support(labels, logits.argmax(1), **options)
    assert list(counts.results(totals_of(counts, labels, logits)).values()) == pytest.approx(expected[:3])


def test_a_set_of_classes_is_scored_class_by_class():
    chance = np.random.default_rng(2)
    present = (chance.random((2000, 3)) < [0.5, 0.2, 0.05]).astype(np.float32)
    logits = (chance.normal(size=present.shape) + 2 * present - 1).astype(np.float32)
    ranking, counts = Ranking(["auc"], range(3)), ClassCounts(["f1"], range(3))
    found = ranking.results(totals_of(ranking, present, logits)) | counts.results(totals_of(counts, present, logits))
    expected = {
        "auc": metrics.roc_auc_score(present, logits),
        "f1": metrics.f1_score(present, logits > 0, average="macro"),
    }
    assert found == pytest.approx(expected, abs=2e-4)


def test_one_class_has_no_auc():
    labels, logits = two_classes(0, lambda scores: scores)
    ranking = Ranking(["auc"], [1])
    with pytest.raises(InputError, match="'auc' needs two classes"):
        ranking.results(totals_of(ranking, labels, logits))
