"""Keeps a model that `latest` names as it is, whatever later becomes of its run."""

from trainshed.errors import InputError
from trainshed.runs.promotion import Latest
from trainshed.runs.result import RESULT, ModelManifest, Result
from trainshed.runs.run import CLUSTER_STAGES, VERSIONS, Run, run_folder
from trainshed.runs.stage_results import EvaluateResult, TrainResult
from trainshed.store import Location
from trainshed.store.records import MANIFEST, read_record, verify, write_record

HASH_DIGITS = 12


def version_folder(folder: Location, weights_sha256: str) -> Location:
    return folder / VERSIONS / weights_sha256[:HASH_DIGITS]


def model_manifest(run: Run) -> ModelManifest:
    step, evaluated = run.result_of(TrainResult).model_step, run.result_of(EvaluateResult)
    return ModelManifest(step=step, weights_sha256=evaluated.weights_sha256, files=evaluated.model_files)


def pointer_to(run: Run) -> Latest:
    trained, evaluated = run.result_of(TrainResult), run.result_of(EvaluateResult)
    return Latest(
        run_id=run.owner_folder.name,
        model=(version_folder(run.owner_folder, evaluated.weights_sha256) / "model").uri,
        weights_sha256=evaluated.weights_sha256,
        scores={"validation": evaluated.validation or trained.validation or {}, "test": evaluated.test or {}},
    )


def keep_version(run: Run, result: Result, others: list[str]) -> None:
    """Copies the model, and what `predict` needs beside it: the stages' results, and the run's `others` files."""
    manifest, source = model_manifest(run), run.model_folder
    version = Run(version_folder(run.owner_folder, manifest.weights_sha256), run.attempt)
    if (version.folder / "run.yaml").is_file():
        return
    for file in manifest.files:
        (source / file.name).copy_to(copy := version.folder / "model" / file.name)
        verify(copy, file)
    write_record(version.folder / "model" / MANIFEST, manifest)
    for name in (name for name in others if (run.folder / name).is_file()):
        (run.folder / name).copy_to(version.folder / name)
    for stage in CLUSTER_STAGES:
        if outcome := run.outcome(stage):
            version.record(stage, outcome)
    write_record(version.folder / RESULT, result.model_copy(update={"published": True, "declined": None}))
    version.save()


def find_version(store: Location, run_id: str, weights_sha256: str) -> Run | None:
    """Returns the run's model with this hash, or None if it is gone.

    Release 0.1.0 kept no versions. The run itself then stands in, for as long as it has those weights.
    """
    folder = run_folder(store, run_id)
    if ((version := version_folder(folder, weights_sha256)) / "run.yaml").is_file():
        return Run.open(version)
    result = read_record(folder / RESULT, Result)
    return Run.open(folder) if result and version_folder(folder, result.weights_sha256 or "-") == version else None


def run_of(store: Location, latest: Latest) -> Run:
    """Returns the model that a pointer names, or raises InputError if it is gone."""
    if (run := find_version(store, latest.run_id, latest.weights_sha256)) is None:
        raise InputError(
            f"The latest model came from the run '{latest.run_id}', which has been resumed since, or removed. "
            "Name a run by its id, or choose one with `trainshed promote`."
        )
    return run
