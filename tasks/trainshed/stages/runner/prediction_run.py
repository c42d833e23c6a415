"""Runs a prediction from this machine: submits the predict stage and delivers its output."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from trainshed.config.overrides import recipe_from
from trainshed.config.target import Target
from trainshed.data.catalog import prediction_source
from trainshed.data.shards.prepared import trained_schema
from trainshed.errors import InputError, StoreError
from trainshed.runs.result import FEATURES_MANIFEST, PREDICTION, FeaturesManifest, refuse_script_run, succeeded_result
from trainshed.runs.run import PREDICTIONS, Run
from trainshed.runs.stage_results import PredictResult
from trainshed.stages.runner.spark_submit import run_stages
from trainshed.store import Location
from trainshed.store.records import write_record


def _is_taken(output: Location) -> bool:
    return output.is_file() or bool(output.children())


def run_prediction(
    trained: Run,
    inputs: Sequence[str] | Mapping[str, str],
    layers: Sequence[str],
    output: Location | None,
    output_format: str,
    target: Target,
    workers: int,
    execute: Callable[[Run, Sequence[str]], None] = run_stages,
) -> tuple[Location, PredictResult]:
    """Runs a trained model on `inputs`, which are paths or `{"sql": QUERY}`. Returns the output folder and the result.

    The rows hold the outputs of `layers` or, without any, predictions.
    """
    refuse_script_run(trained, "predict")
    succeeded_result(trained)
    if target.kind == "emr" or workers < 1:
        raise InputError("predict needs a Spark that is running already. Use --target local or yarn, and a worker.")
    if output and _is_taken(output):
        raise InputError(f"{output} exists, and is never overwritten. Give --output a new or empty folder.")
    now = datetime.now(UTC)
    folder = trained.folder / PREDICTIONS / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    features = {"layers": list(layers) or [PREDICTION], "label": None, "format": output_format}
    changes = {"data.test": inputs, "data.format": "auto", "features": features, "sweep": None}
    recipe = recipe_from(trained.trained_by().recipe.model_dump(mode="json"), changes, "predict")
    prediction_source(recipe.data, trained_schema(trained.folder))
    attempt = {"recipe": recipe, "target": target, "workers": workers, "created": now.isoformat(timespec="seconds")}
    run = Run(folder, trained.attempt.model_copy(update=attempt | {"number": 1, "inputs": {}}))
    run.save()
    try:
        execute(run, ["predict"])
    finally:
        with suppress(StoreError):
            run.delete_scratch()
    predicted, written = run.result_of(PredictResult), folder / "output"
    manifest = FeaturesManifest(step=predicted.step, files=predicted.files, unseen=predicted.unseen)
    if output and _is_taken(output):
        write_record(written / FEATURES_MANIFEST, manifest)
        raise InputError(f"{output} was filled meanwhile, and is never overwritten. The rows are in {written}")
    if output:
        for file in predicted.files:
            (written / file.name).copy_to(output / file.name)
        written.delete()
    write_record((output or written) / FEATURES_MANIFEST, manifest)
    return output or written, predicted
