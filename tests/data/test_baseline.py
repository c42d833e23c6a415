import numpy as np
import pandas as pd
import pytest
from sklearn import dummy, metrics

from tests.support.data import make_text
from tests.support.preparing import prepare, recipe_of
from trainshed.data.baseline import baseline_replicates, baseline_scores
from trainshed.stages.evaluate import auc_errors


def test_the_scores_are_those_of_scikit_learns_dummies(spark, tmp_path):
    chance = np.random.default_rng(0)
    rows = pd.DataFrame({"x": chance.random(300), "price": chance.gamma(2, 50, 300)})
    rows["kind"] = chance.choice(list("abc"), 300, p=[0.2, 0.5, 0.3])
    tagged = chance.random((300, 2)) < (0.8, 0.3)
    rows["tags"] = [np.array(["p", "q"])[row].tolist() for row in tagged]
    train, test = rows[:200], rows[200:]
    train.to_parquet(tmp_path / "train.parquet")
    test.to_parquet(tmp_path / "test.parquet")
    keys = {f"data.{split}": tmp_path / f"{split}.parquet" for split in ("train", "test")}
    keys["data.label"] = {"kind": "class", "price": "number", "tags": "classes"}
    found = baseline_scores(prepared := prepare(spark, tmp_path, keys, piece_bytes=2000), "test", None)
    for name, (whole, *others) in baseline_replicates(prepared, "test").items():
        assert (whole, np.mean(others)) == pytest.approx((found[name], found[name]), rel=1e-3)

    prior, mean = dummy.DummyClassifier().fit(train, train.kind), np.full(100, train.price.mean())
    shares = np.tile(tagged[:200].mean(axis=0), (100, 1))
    expected = {
        "kind/accuracy": prior.score(test, test.kind),
        "kind/loss": metrics.log_loss(test.kind, prior.predict_proba(test)),
        "price/mae": metrics.mean_absolute_error(test.price, mean),
        "price/rmse": metrics.root_mean_squared_error(test.price, mean),
        "tags/accuracy": metrics.accuracy_score(tagged[200:], shares > 0.5),
        "tags/loss": metrics.log_loss(tagged[200:].ravel(), shares.ravel()),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_unigram_model_scores_words_and_ends_but_no_starts(spark, tmp_path):
    keys = {"data.train": make_text(tmp_path / "train.txt", ["a a b", "a a b"]), "data.text.start": "<s>"}
    prepared = prepare(spark, tmp_path, keys | {"data.test": make_text(tmp_path / "test.txt", ["b a"])})
    assert baseline_scores(prepared, "test", "<s>")["perplexity"] == pytest.approx((4 * 2 * 4) ** (1 / 3))


@pytest.mark.parametrize(
    ("label", "metric", "scored", "error"),
    [
        ({"fraud": "class"}, "auc", 10_000, 0.0290),
        ({"fraud": "class"}, "auc", 2000, 0.0649),
        ({"kind": "class"}, "auc", 10_000, (0.0290 + 2 * 0.00577) / 3),
        ({"kind": "class"}, {"name": "auc", "args": {"positive": "rare"}}, 10_000, 0.0290),
        ({"tags": "classes"}, "auc", 10_000, (0.0290 + 0.00577) / 2),
    ],
)
def test_a_random_scorer_seldom_beats_its_auc_however_rare_a_class(spark, tmp_path, label, metric, scored, error):
    chance, place = np.random.default_rng(0), np.arange(10_000)
    rare, even = place % 100 == 0, place % 2 == 0
    rows = pd.DataFrame({"x": chance.random(10_000), "fraud": rare})
    rows["kind"] = np.where(rare, "rare", np.where(place < 5000, "early", "late"))
    rows["tags"] = [np.array(["p", "q"])[row].tolist() for row in np.stack([rare, even], axis=1)]
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.assign(x=rows.x + 1).to_parquet(tmp_path / "others.parquet")
    keys = {"data.train": tmp_path / "others.parquet", "data.test": tmp_path / "rows.parquet", "data.label": label}
    keys |= {"data.inputs": {"x": "number"}, "train.metrics": [metric]}
    errors = auc_errors(prepare(spark, tmp_path, keys), "test", recipe_of(keys).train, {"samples": scored, "auc": 0.5})
    assert list(errors.values()) == pytest.approx([error], rel=0.01)

    truths = {"fraud": rare[:, None], "kind": pd.get_dummies(rows.kind).to_numpy(), "tags": np.stack([rare, even], 1)}
    truth = (truths[next(iter(label))] if metric == "auc" else rare[:, None])[:scored]
    guesses = [metrics.roc_auc_score(truth, chance.random(truth.shape)) for _ in range(200)]
    assert np.mean(np.array(guesses) > 0.5 + 2 * error) <= 0.05
