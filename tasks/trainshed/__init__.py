"""Scheduled, distributed TensorFlow training on Amazon EMR, or on a laptop.

These are the public Python names. Each is imported on first use, so a DAG file loads no Spark and a model no Airflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainshed.api import Training as Training
    from trainshed.api import load as load
    from trainshed.bundled import bundled_names as bundled_names
    from trainshed.callbacks import Event as Event
    from trainshed.errors import InputError as InputError
    from trainshed.errors import TrainshedError as TrainshedError
    from trainshed.orchestration.dag import prediction_task_group as prediction_task_group
    from trainshed.orchestration.dag import recipe_dag as recipe_dag
    from trainshed.orchestration.dag import recipe_task_group as recipe_task_group
    from trainshed.orchestration.dag import sweeper_dag as sweeper_dag
    from trainshed.runs.result import Result as Result
    from trainshed.spec import Column as Column
    from trainshed.spec import DataSpec as DataSpec

_MODULE_OF = {
    "Column": "spec",
    "DataSpec": "spec",
    "Event": "callbacks",
    "InputError": "errors",
    "Result": "runs.result",
    "Training": "api",
    "TrainshedError": "errors",
    "bundled_names": "bundled",
    "load": "api",
    "prediction_task_group": "orchestration.dag",
    "prepared_columns": "worker.script.reader",
    "prepared_dataset": "worker.script.reader",
    "recipe_dag": "orchestration.dag",
    "recipe_task_group": "orchestration.dag",
    "sweeper_dag": "orchestration.dag",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'trainshed' has no attribute '{name}'")
    return getattr(import_module(f"trainshed.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
