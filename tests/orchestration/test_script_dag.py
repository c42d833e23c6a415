from datetime import UTC, datetime

import pytest

from tests.support.scripts import EXAMPLE
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.orchestration.planner import Pipeline, plan_dag_run
from trainshed.orchestration.trigger_form import Form
from trainshed.project.recipe_file import load_recipe
from trainshed.store import Location


def test_the_form_offers_only_what_a_script_can_honour():
    from trainshed.orchestration.dag import recipe_dag

    assert set(recipe_dag(EXAMPLE / "recipe.yaml").params) == {"resume", "workers", "target"}
    with_data = recipe_dag(EXAMPLE / "recipe.yaml", overrides={"data.train": "a.txt"})
    assert set(with_data.params) == {"resume", "workers", "target", "train_data", "validation_data", "test_data"}


def test_a_script_is_planned_once_and_resumed_and_refuses_steps_and_data(tmp_path):
    pipeline = Pipeline(load_recipe(EXAMPLE / "recipe.yaml"), (load_target("local"),), Location(str(tmp_path)), 2)

    def plan(dag_run, **form):
        dates = {"logical_date": datetime(2026, 1, 1, tzinfo=UTC)}
        return plan_dag_run(pipeline, Form.read({"workers": 2, "target": "local"} | form), dates, dag_run)

    first = plan("first")
    assert plan("first").attempt == 1
    assert plan("second", resume=Location(first.run_uri).name, workers=3).attempt == 2
    with pytest.raises(InputError, match=r"cannot honour train\.steps"):
        plan("third", steps=5)
    with pytest.raises(InputError, match=r"reads its own data, so data\.train cannot be set"):
        plan("third", train_data="a.txt")
