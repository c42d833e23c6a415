import pytest

from tests.support.preparing import recipe_of
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.stages.plan import check_plan

BASE = {"data.train": "x", "data.test": "y", "data.holdout": 0.1}
TOP_K = "TopKCategoricalAccuracy"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.metrics": "acu"}, "no metric 'acu'. Did you mean 'auc'"),
        ({"gate.metric": "recall"}, "gate.metric: the run will have no score 'recall'. Add it to train.metrics"),
        ({"gate.metric": "mape"}, "no score 'mape'"),
        ({"train.metrics": "numpy:subtract", "gate.metric": "subtract"}, "whether 'subtract' is better low or high"),
        ({"train.monitor": "acuracy"}, "train.monitor: .* Did you mean 'accuracy'"),
        ({"train.monitor": "accuracy", "data.holdout": None}, "train.monitor needs a validation score"),
        ({"train.metrics": [{"name": TOP_K, "args": {"k": k}} for k in (2, 3)]}, f"the name '{TOP_K}' is taken"),
        ({"train.metrics": [{"name": TOP_K, "args": {"name": "step"}}]}, "the name 'step' is taken"),
    ],
)
def test_plan_refuses_a_score_that_the_run_will_not_have(settings, message):
    with pytest.raises(InputError, match=message):
        check_plan(recipe_of(BASE | settings), load_target("local"), 2)


@pytest.mark.parametrize(
    ("metric", "score", "mode"),
    [
        ("rmse", "rmse", "min"),
        ("dice", "dice", "min"),
        ("pr_auc", "pr_auc", "max"),
        ("FalsePositives", "FalsePositives", "min"),
        ({"name": TOP_K, "args": {"name": "top_error"}}, "top_error", "max"),
        ({"name": "mine:dice", "mode": "max"}, "dice", "max"),
        ({"name": "mine:regret", "mode": "min"}, "regret", "min"),
        ("auc", "loss", "min"),
        ("auc", "accuracy", "max"),
    ],
)
def test_each_score_has_its_direction(metric, score, mode):
    assert recipe_of(BASE | {"train.metrics": [metric]}).train.mode_of(score) == mode
