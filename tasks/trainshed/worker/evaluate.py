"""A worker's part of the evaluate stage."""

from functools import partial
from pathlib import Path

from trainshed.data.scores import judged_splits
from trainshed.inference.export import weights_sha256
from trainshed.inference.export_check import ExportCheck
from trainshed.inference.features import extracted
from trainshed.inference.language_model import saved_language_model
from trainshed.inference.row_writer import write_rows
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.result import FEATURES_MANIFEST
from trainshed.runs.run import Run
from trainshed.runs.snapshots import Snapshots
from trainshed.runs.stage_results import ExportedModel
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile
from trainshed.training.build import BuiltModel, build_model
from trainshed.training.checkpoint.pieces import load_arrays
from trainshed.training.checkpoint.state import restore_model
from trainshed.training.devices import configure_devices
from trainshed.training.images.batches import open_batches
from trainshed.worker.export import export_model
from trainshed.worker.replicates import replicates_of
from trainshed.worker.scoring import evaluator_of, score_test_split

_SAMPLED_SENTENCES, _SAMPLED_WORDS = 5, 25


def evaluate(job: Job, reporter: Reporter) -> WorkerResult:
    check = ExportCheck() if job.rank == 0 else None
    configure_devices(job)
    reporter.phase = Phase.BUILDING
    built, scratch = build_model(job), Path(job.scratch)
    run, prepared, recipe = Run.open(job.run_uri), built.prepared, built.run.recipe
    restore_trained(built, job)
    reporter.started = True
    lease, workers = Lease(run.folder, job.lease), len(job.peers)
    result = WorkerResult()
    features: list[StoredFile] = []
    opened = partial(open_batches, recipe=recipe, rank=job.rank, workers=workers, scratch=scratch)
    if run.recipe.features and "test" in (given := prepared.with_given_test()).manifest.splits:
        (run.folder / "features" / FEATURES_MANIFEST).delete()
        with reporter.during(Phase.SCORING):
            share = opened(given, "test").scoring(job.rank, workers, ids=True)
            rows = extracted(built, run.recipe.features, share, reporter.note_progress)
            features = write_rows(rows, run.folder / "features", run.recipe.features.format, job.rank, lease)
    evaluator, replicates = None, {}
    if "test" in prepared.manifest.splits:
        evaluator = evaluator_of(built, opened(prepared, "test"), reporter)
        result = score_test_split(job, run, evaluator, reporter)
    for split in judged_splits(run.recipe, prepared.manifest):
        blocks = opened(prepared, split, by_block=True)
        evaluator = evaluator.on(blocks) if evaluator else evaluator_of(built, blocks, reporter)
        replicates[split] = replicates_of(evaluator, job, run, f"{split}-blocks", reporter)
    model = None
    if check:
        with reporter.during(Phase.SAVING):
            model = _stage_model(built, run, lease, check, scratch)
    return result.model_copy(update={"files": features, "model": model, "replicates": replicates})


def restore_trained(built: BuiltModel, job: Job) -> None:
    snapshots = Snapshots(built.run.folder)
    assert job.snapshot is not None
    snapshot = snapshots.read(job.snapshot)
    arrays = load_arrays(snapshots, snapshot, Path(job.scratch))
    restore_model(built.model, built.prepared.folder.name, snapshot, arrays)


def _stage_model(built: BuiltModel, run: Run, lease: Lease, check: ExportCheck, scratch: Path) -> ExportedModel:
    """Exports the model and uploads its files to the attempt's folder, for the collect stage to publish."""
    prepared, folder = built.prepared, scratch / "model"
    model, serving = export_model(built, folder, check, run.recipe, run.recipe.export.onnx)
    sampled = []
    if prepared.schema.label.type == "next_word":
        language = saved_language_model(folder, prepared.vocabulary, run.recipe.data.text)
        sampled = language.sample([], _SAMPLED_SENTENCES, 1.0, run.recipe.seed, _SAMPLED_WORDS)
    lease.check()
    files = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        (run.attempt_folder / "model" / name).upload(path)
        files.append(StoredFile(name=name, size=path.stat().st_size, sha256=Location(str(path)).sha256()))
    return ExportedModel(
        weights_sha256=weights_sha256(model),
        model_files=files,
        sampled_text=sampled,
        gives_probabilities=tuple(map(bool, serving.gives_probabilities)),
        limits=serving.limits,
        has_default_loss=bool(
            built.probe and not (built.loss or built.run.recipe.train.loss or prepared.schema.weight)
        ),
    )
