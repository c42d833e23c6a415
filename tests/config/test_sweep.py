import pytest

from tests.support.preparing import recipe_of
from trainshed.config.overrides import trial_recipes
from trainshed.config.sweep import Sweep
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.stages.plan import check_plan
from trainshed.stages.sweep import is_weak


def swept(values, **others):
    return recipe_of({"data.train": "x", "data.holdout": 0.1, "sweep": {"values": values}} | others)


def test_lists_and_ranges_make_a_grid():
    rates = {"min": 0.001, "max": 0.1, "count": 3, "log": True}
    trials = trial_recipes(swept({"train.learning_rate": rates, "train.batch_size": {"min": 8, "max": 32, "count": 2}}))
    found = [(recipe.train.learning_rate, recipe.train.batch_size) for _, recipe in trials]
    assert found == [(0.001, 8), (0.001, 32), (0.01, 8), (0.01, 32), (0.1, 8), (0.1, 32)]
    assert all(recipe.sweep is None for _, recipe in trials)


def test_drawn_trials_differ_and_stay_when_more_are_drawn():
    values = {"seed": list(range(500)), "train.steps": list(range(1, 500))}
    few, more = (Sweep(values=values, trials=count).settings(seed=1) for count in (5, 50))
    assert more[:5] == few != Sweep(values=values, trials=5).settings(seed=2)
    assert len(set(map(str, more))) == 50


@pytest.mark.parametrize(
    ("values", "others", "message"),
    [
        ({"data.vocab_size": [10]}, {}, "cannot be swept"),
        ({"train.learning_rat": [1]}, {}, "Did you mean 'learning_rate'"),
        ({"train.batch_size": [8, 0]}, {}, "trial 2 of the sweep"),
        ({"model.args.unit": [8]}, {}, "takes no argument 'unit'"),
        ({"seed": list(range(40)), "train.steps": list(range(1, 40))}, {}, "1,560 trials"),
        ({"seed": [1]}, {"data.holdout": 0}, "validation score"),
        ({"seed": [1]}, {"sweep.workers": 3}, "Raise --workers"),
        ({"seed": [1]}, {"sweep.metric": "acuracy"}, "Did you mean 'accuracy'"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(values, others, message):
    with pytest.raises(InputError, match=message):
        check_plan(swept(values, **others), load_target("local"), 2)


def test_a_trial_is_weak_when_it_trails_the_median_at_the_same_step():
    settings = Sweep(values={"seed": [1]}, stop_weak_after=20)
    rivals = [{10: 3, 20: 2, 30: 0.1}, {10: 5, 20: 4, 30: 0.1}, {10: 0.1}]
    assert is_weak({10: 5, 20: 3.5}, rivals, settings, "min")
    assert not is_weak({10: 2.5, 20: 9}, rivals, settings, "min")
    assert not is_weak({10: 99}, rivals, settings, "min")
    assert not is_weak({20: 99}, rivals[1:], settings, "min")
    assert not is_weak({20: 4.5}, rivals, settings, "max")
