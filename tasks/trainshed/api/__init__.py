"""The Python API: `Training` runs a recipe on your SparkSession, and `load` opens a model, with no Spark."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.errors import InputError
from trainshed.runs.lookup import named_run
from trainshed.runs.result import Result, refuse_script_run, succeeded_result
from trainshed.runs.run import DEFAULT_STORE
from trainshed.runs.serving import SERVING
from trainshed.store import Location
from trainshed.system.extras import require_extra

if TYPE_CHECKING:
    from trainshed.api.training import Training
    from trainshed.inference.mlflow_model import MlflowModel
    from trainshed.inference.published import PublishedModel

__all__ = ["Result", "Training", "load"]


def load(run: str | Path, store: str | Path = DEFAULT_STORE, *, prepared: bool = False) -> "PublishedModel":
    """Opens a model with its encoders, in this process.

    Args:
        run: A run's id or folder, `RUN@HASH`, `latest:RECIPE`, or any copy of a run's `model/`.
        store: The store in which a name is looked up.
        prepared: Needed if the recipe has `data.prepare`, to say that your rows are as that function returns them.

    Returns:
        A model whose `predict(rows)` takes a list of dicts or a pandas DataFrame, and returns a DataFrame.

    Example:
        model = load("latest:churn", store="s3://my-bucket/trainshed")
        model.predict([{"age": 41, "plan": "family"}])["prediction"]
    """
    require_extra("train", "Loading a model")
    from trainshed.inference.published import PublishedModel

    name = str(run.absolute() if isinstance(run, Path) else run)
    if name.startswith("latest:") or not ((folder := Location.parse(name)) / SERVING).is_file():
        found = named_run(name, store)
        refuse_script_run(found, "load")
        succeeded_result(found)
        model = PublishedModel.of_run(found)
    else:
        model = PublishedModel.in_folder(folder)
    if (function := model.recipe.data.prepare) and not prepared:
        raise InputError(
            f"The model was trained on what {function} returns, and that function needs Spark. "
            "Compute the same columns yourself and pass prepared=True, or use `trainshed predict`."
        )
    return model


def _load_pyfunc(path: str) -> "MlflowModel":
    """MLflow calls this. Every published `MLmodel` names this module, so it must stay here."""
    from trainshed.inference.mlflow_model import MlflowModel

    return MlflowModel(load(Path(path), prepared=True))


def __getattr__(name: str) -> object:
    if name != "Training":
        raise AttributeError(f"module 'trainshed.api' has no attribute '{name}'")
    # Only this needs pyspark.
    from trainshed.api.training import Training

    return Training
