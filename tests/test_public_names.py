import subprocess
import sys

import pytest

import trainshed

# The paths by which the first release's users import them.
RELEASED = """
from trainshed.api import Result, Training
from trainshed.bundled import bundled_names
from trainshed.callbacks import Event
from trainshed.errors import InputError, TrainshedError
from trainshed.orchestration.dag import recipe_dag, sweeper_dag
from trainshed.spec import Column, DataSpec
"""


def test_each_public_name_is_imported_on_first_use_and_keeps_its_released_path(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    script = f"""
import sys, trainshed
assert [name for name in sys.modules if name.startswith("trainshed.")] == []
from trainshed import DataSpec, Event, InputError, Result
assert not {{"airflow", "pyspark", "tensorflow"}} & set(sys.modules)
{RELEASED}
from trainshed import load, prediction_task_group, prepared_columns, prepared_dataset, recipe_task_group
assert len(dir(trainshed)) == 15
assert all(getattr(trainshed, name) is globals()[name] for name in dir(trainshed))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_other_names_are_not_exported():
    with pytest.raises(AttributeError, match="no attribute 'Run'"):
        _ = trainshed.Run
