"""Logs a run's parameters, metrics and model to MLflow, wherever `MLFLOW_TRACKING_URI` points."""

import tempfile
import time
from pathlib import Path
from typing import Any

from trainshed.config.settings import flatten
from trainshed.errors import TrainshedError
from trainshed.runs.metrics_log import read_metrics, scores_in
from trainshed.runs.result import REPORT, Result
from trainshed.runs.run import Run
from trainshed.runs.stage_results import EvaluateResult
from trainshed.store import Location
from trainshed.system.extras import require_extra

_LONGEST_PARAMETER = 500
_WEIGHTS = "trainshed.weights_sha256"


def _new_run(client: Any, run: Run) -> str:
    name = (run.recipe.mlflow and run.recipe.mlflow.experiment) or run.recipe.name
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    return str(client.create_run(experiment, tags=_tags(run), run_name=run.id).info.run_id)


def _tags(run: Run) -> dict[str, str]:
    return {"trainshed.run": run.owner_folder.uri, "trainshed.attempt": str(run.attempt.number)}


def log_to_mlflow(run: Run, result: Result, has_earned_it: bool) -> None:
    """Logs the attempt as one MLflow run, and registers a model that has earned it.

    Collecting it again replaces that run, unless its model is registered.
    """
    if run.recipe.mlflow is None:
        return
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, trained = MlflowClient(), run.trained_by()
    note = run.attempt_folder / "mlflow-run.txt"
    if note.is_file():
        # A registered version points at that run's files.
        if run.recipe.mlflow.register_as and client.search_model_versions(f"run_id = '{note.read().decode()}'"):
            return
        client.delete_run(note.read().decode())
    tracked = _new_run(client, run)
    note.write(tracked.encode())

    settings = dict(flatten(trained.recipe.model_dump(mode="json"))) | {"workers": run.workers}
    params = [Param(key, str(value)[:_LONGEST_PARAMETER]) for key, value in settings.items() if value is not None]
    metrics = [
        Metric(f"{line['split']}/{score}", value, int(line["time"] * 1000), line["step"])
        for line in read_metrics(trained.folder)
        for score, value in scores_in(line).items()
    ]
    now = int(time.time() * 1000)
    metrics += [Metric(f"test/{score}", value, now, result.steps) for score, value in (result.test or {}).items()]
    client.log_batch(tracked, metrics=metrics, params=params)
    files = [file for file in [(run.folder / REPORT).stat()] if file]
    files += (run.folder / "model").walk() if result.published and run.recipe.mlflow.log_model else []
    with tempfile.TemporaryDirectory(prefix="trainshed-mlflow-") as scratch:
        for file in files:
            Location(file.uri).download(Path(scratch) / run.folder.relative(file))
        client.log_artifacts(tracked, scratch)
    if has_earned_it and (registered := run.recipe.mlflow.register_as):
        _register(client, registered, tracked, {_WEIGHTS: result.weights_sha256 or ""} | _tags(run))
    client.set_terminated(tracked, "FINISHED" if result.status == "succeeded" else "FAILED")


def register_promoted(run: Run) -> None:
    """Makes a model the registry's newest version too, so that a rollback reaches those who serve from there."""
    if not (name := run.recipe.mlflow and run.recipe.mlflow.register_as):
        return
    require_extra("mlflow", "The recipe's `mlflow` section")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    client, weights = MlflowClient(), run.result_of(EvaluateResult).weights_sha256
    try:
        same = client.search_model_versions(f"tags.`{_WEIGHTS}` = '{weights}'")
        if not (tracked := next((each.run_id for each in same if each.name == name), None)):
            with tempfile.TemporaryDirectory(prefix="trainshed-mlflow-") as scratch:
                client.log_artifacts(
                    tracked := _new_run(client, run), str(run.model_folder.local_folder(Path(scratch))), "model"
                )
            client.set_terminated(tracked)
        _register(client, name, tracked, {_WEIGHTS: weights} | _tags(run))
    except MlflowException as error:
        raise TrainshedError(
            f"latest:{run.recipe.name} has moved, but MLflow's '{name}' has not: {error} "
            "Check MLFLOW_TRACKING_URI, and promote the run again."
        ) from None


def _register(client: Any, name: str, tracked: str, tags: dict[str, str]) -> None:
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    client.create_model_version(name, f"{client.get_run(tracked).info.artifact_uri}/model", tracked, tags)
