"""Sees a prediction through, from this machine."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from trainshed.data.formats import find_source
from trainshed.errors import InputError, StoreError
from trainshed.manifest import StoredFile, write_record
from trainshed.recipe_document import recipe_from
from trainshed.result import FEATURES_MANIFEST, PREDICTION, FeaturesManifest, succeeded_result
from trainshed.run import PREDICTIONS, Run
from trainshed.stages.launch import run_stages
from trainshed.store import Location
from trainshed.target import Target


def _is_taken(output: Location) -> bool:
    return output.is_file() or bool(output.children())


def run_prediction(
    trained: Run,
    inputs: Sequence[str],
    layers: Sequence[str],
    output: Location | None,
    output_format: str,
    target: Target,
    workers: int,
) -> tuple[Location, int]:
    """The folder that was written, and its number of rows. Without `layers`, the rows are predictions."""
    succeeded_result(trained)
    if target.kind == "emr" or workers < 1:
        raise InputError("predict needs a Spark that is running already. Use --target local or yarn, and a worker.")
    if output and _is_taken(output):
        raise InputError(f"{output} exists, and is never overwritten. Give --output a new or empty folder.")
    now = datetime.now(UTC)
    folder = trained.folder / PREDICTIONS / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    features = {"layers": list(layers) or [PREDICTION], "label": None, "format": output_format}
    changes = {"data.test": list(inputs), "data.format": "auto", "features": features, "sweep": None}
    recipe = recipe_from(trained.trained_by().recipe.model_dump(mode="json"), changes, "predict")
    find_source("INPUT", recipe.data.test or (), "auto")
    attempt = {"recipe": recipe, "target": target, "workers": workers, "created": now.isoformat(timespec="seconds")}
    run = Run(folder, trained.attempt.model_copy(update=attempt | {"number": 1, "inputs": {}}))
    run.save()
    try:
        run_stages(run, ["predict"])
    finally:
        with suppress(StoreError):
            run.delete_scratch()
    details, written = run.details("predict"), folder / "output"
    files = [StoredFile.model_validate(file) for file in details["files"]]
    if output and _is_taken(output):
        write_record(written / FEATURES_MANIFEST, FeaturesManifest(step=details["step"], files=files))
        raise InputError(f"{output} was filled meanwhile, and is never overwritten. The rows are in {written}")
    if output:
        for file in files:
            (written / file.name).copy_to(output / file.name)
        written.delete()
    write_record((output or written) / FEATURES_MANIFEST, FeaturesManifest(step=details["step"], files=files))
    return output or written, details["rows"]
