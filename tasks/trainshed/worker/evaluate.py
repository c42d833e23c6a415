"""A worker's part of the evaluate stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from trainshed.data.columns.blob import BLOB
from trainshed.data.shards.schema import LABEL
from trainshed.inference.export import (
    gives_probabilities,
    input_of,
    inputs_from,
    save_model,
    save_schema,
    weights_sha256,
)
from trainshed.inference.export_check import ExportCheck
from trainshed.inference.features import extracted
from trainshed.inference.language_model import saved_language_model
from trainshed.inference.mlflow_model import save_mlflow_files
from trainshed.inference.onnx_file import save_onnx
from trainshed.inference.raw.signature import RawSignature
from trainshed.inference.row_writer import write_rows
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.result import FEATURES_MANIFEST
from trainshed.runs.run import Run
from trainshed.runs.serving import CODE, SERVING, Serving
from trainshed.runs.snapshots import Snapshots
from trainshed.runs.stage_results import ExportedModel
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile, write_record
from trainshed.training.build import BuiltModel, build_model
from trainshed.training.checkpoint.pieces import load_arrays
from trainshed.training.checkpoint.state import restore_model
from trainshed.training.devices import configure_devices, stock_operations
from trainshed.training.images.batches import open_batches
from trainshed.training.interfaces import Batch
from trainshed.worker.scoring import score_test_split

_SAMPLED_SENTENCES, _SAMPLED_WORDS = 5, 25
_CHECKED_ROWS = 16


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
    if "test" in prepared.manifest.splits:
        batches = open_batches(prepared, "test", recipe, job.rank, workers, scratch)
        if run.recipe.features:
            (run.folder / "features" / FEATURES_MANIFEST).delete()
            with reporter.during(Phase.SCORING):
                share = batches.scoring(job.rank, workers, ids=True)
                rows = extracted(built, run.recipe.features, share, reporter.note_progress)
                features = write_rows(rows, run.folder / "features", run.recipe.features.format, job.rank, lease)
        result = score_test_split(job, run, built, batches, reporter)
    model = None
    if check:
        with reporter.during(Phase.SAVING), stock_operations():
            model = _stage_model(built, run, lease, check, scratch)
    return result.model_copy(update={"files": features, "model": model})


def restore_trained(built: BuiltModel, job: Job) -> None:
    snapshots = Snapshots(built.run.folder)
    assert job.snapshot is not None
    snapshot = snapshots.read(job.snapshot)
    arrays = load_arrays(snapshots, snapshot, Path(job.scratch))
    restore_model(built.model, built.prepared.folder.name, snapshot, arrays)


def _stage_model(built: BuiltModel, run: Run, lease: Lease, check: ExportCheck, scratch: Path) -> ExportedModel:
    """Exports the model and uploads its files to the attempt's folder, for the collect stage to publish."""
    model, prepared, folder = built.parts.publish(), built.prepared, scratch / "model"
    rows = _real_rows(built, scratch)
    inputs, scored = inputs_from(rows, prepared.schema, input_of(model)), built.scored_outputs
    are_probabilities = tuple(_output_kinds(built, model, inputs))
    raw = RawSignature(prepared, run.recipe, are_probabilities)
    save_model(model, folder, raw.add_to)
    check.compare(folder, model, inputs, lambda: scored(rows) if scored else model(inputs))
    if run.recipe.export.onnx:
        save_onnx(model, folder, inputs)
    built.parts.export(Location(str(folder)), None)
    save_schema(prepared, folder)
    serving = Serving(recipe=run.recipe, gives_probabilities=are_probabilities, raw=raw.inputs, limits=raw.limits)
    write_record(Location(str(folder / SERVING)), serving)
    save_mlflow_files(folder, prepared.schema, serving, raw.outputs)
    if any(":" in each.type for each in prepared.schema.inputs) and (code := built.run.code()):
        (folder / CODE).write_bytes(code)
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
        gives_probabilities=are_probabilities,
        limits=raw.limits,
        has_default_loss=bool(
            built.probe and not (built.loss or built.run.recipe.train.loss or prepared.schema.weight)
        ),
    )


def _real_rows(built: BuiltModel, scratch: Path) -> Batch:
    prepared = built.prepared
    split = next(name for name in ("test", "validation", "train") if name in prepared.manifest.splits)
    batch = next(iter(open_batches(prepared, split, built.run.recipe, 0, 1, scratch).scoring(0, 1)))
    # A language model gives a score for every word at every place.
    count = 2 if prepared.schema.sampling == "token_stream" else _CHECKED_ROWS
    # oneDNN is very slow to convolve a single record.
    rows = [0, 0] if len(batch[LABEL]) == 1 else slice(count)
    return {key: tf.constant(column[rows]) for key, column in batch.items()}


def _output_kinds(built: BuiltModel, model: keras.Model, inputs: Any) -> Sequence[bool]:
    schema, from_logits = built.prepared.schema, built.run.recipe.model.from_logits
    if (built.loss and not built.loss.heads) or schema.label.type == BLOB:
        return []
    return gives_probabilities(model, schema, inputs) if from_logits is None else [not from_logits] * len(schema.labels)
