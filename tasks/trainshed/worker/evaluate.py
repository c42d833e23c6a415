"""A worker's part of the evaluate stage."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.labels.registry import label_kind
from trainshed.data.scores import has_two_classes, judged_splits
from trainshed.data.shards.schema import FEATURES
from trainshed.inference.export import weights_sha256
from trainshed.inference.export_check import ExportCheck
from trainshed.inference.features import extracted
from trainshed.inference.language_model import saved_language_model
from trainshed.inference.row_writer import write_rows
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.decisions import Decisions, Threshold
from trainshed.runs.result import FEATURES_MANIFEST
from trainshed.runs.run import Run
from trainshed.runs.serving import Serving
from trainshed.runs.snapshots import Snapshots
from trainshed.runs.stage_results import ExportedModel
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile
from trainshed.training.build import BuiltModel, build_model
from trainshed.training.checkpoint.pieces import load_arrays
from trainshed.training.checkpoint.state import restore_model
from trainshed.training.devices import configure_devices
from trainshed.training.evaluator import Evaluator
from trainshed.training.images.batches import open_batches
from trainshed.worker.analysis.decisions import decisions_for
from trainshed.worker.analysis.examples import examples_of
from trainshed.worker.analysis.findings import analyse
from trainshed.worker.analysis.sample_scorer import SampleScorer
from trainshed.worker.export import exporting
from trainshed.worker.replicates import replicates_of
from trainshed.worker.scoring import evaluator_of, from_the_first, score_split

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
    features: list[StoredFile] = []
    opened = partial(open_batches, recipe=recipe, rank=job.rank, workers=workers, scratch=scratch)
    if run.recipe.features and "test" in (given := prepared.with_given_test()).manifest.splits:
        (run.folder / "features" / FEATURES_MANIFEST).delete()
        with reporter.during(Phase.SCORING):
            share = opened(given, "test").scoring(job.rank, workers, ids=True)
            rows = extracted(built, run.recipe.features, share, reporter.note_progress)
            features = write_rows(rows, run.folder / "features", run.recipe.features.format, job.rank, lease)
    decisions: Decisions = {}
    score: Callable[[], WorkerResult] = WorkerResult
    if splits := judged_splits(run.recipe, prepared.manifest):
        evaluator = evaluator_of(built, opened(prepared, splits[0]), reporter)
        scorer = SampleScorer(built, evaluator, reporter)
        decisions = _decide(built, scorer, job, run, reporter)

        def score() -> WorkerResult:
            result = _score(built, lambda split: evaluator.on(opened(prepared, split)), job, run, reporter)
            blocks = {split: evaluator.on(opened(prepared, split, by_block=True)) for split in splits}
            replicates = {s: replicates_of(each, job, run, f"{s}-blocks", reporter) for s, each in blocks.items()}
            analysis = None
            if job.rank == 0 and prepared.schema.sampling == "rows" and FEATURES not in prepared.manifest.columns:
                with reporter.during(Phase.SCORING):
                    has_default_loss = _has_default_loss(built) and label_kind(prepared.schema.label).picks_one
                    analysis = analyse(recipe, prepared, splits[0], scorer, decisions, has_default_loss)
                    if prepared.schema.label.stands_alone and built.heads and built.scored_outputs:
                        shown = examples_of(built, opened(prepared, splits[0]), reporter.note_progress)
                        analysis = analysis.model_copy(update=shown)
            return result.model_copy(update={"replicates": replicates, "analysis": analysis})

    elif recipe.evaluate.threshold is not None:
        decisions = decisions_for(recipe, prepared, None)
    if check is None:
        return score().model_copy(update={"files": features})
    folder = scratch / "model"
    with reporter.during(Phase.SAVING):
        with exporting(built, folder, check, run.recipe, run.recipe.export.onnx, decisions) as (model, serving):
            result = score()
        staged = _stage_model(built, run, lease, folder, model, serving)
    return result.model_copy(update={"files": features, "model": staged})


def _decide(built: BuiltModel, scorer: SampleScorer, job: Job, run: Run, reporter: Reporter) -> Decisions:
    """Has the first worker choose the thresholds and intervals. From then on, all workers score by those thresholds."""
    recipe = built.run.recipe
    heads = [head for head in built.heads if recipe.evaluate.threshold is not None and has_two_classes(head.label)]
    for head in heads:
        head.shift = tf.Variable([0.0, 0.0])
    with reporter.during(Phase.SCORING):
        decisions = {} if job.rank else decisions_for(recipe, built.prepared, scorer)
    if heads:
        shifts = [np.array(each.shift) for each in decisions.values() if isinstance(each, Threshold)]
        for head, shift in zip(heads, from_the_first(shifts, job, run, "thresholds", reporter), strict=True):
            assert head.shift is not None
            head.shift.assign(shift)
    return decisions


def _score(built: BuiltModel, on: Callable[[str], Evaluator], job: Job, run: Run, reporter: Reporter) -> WorkerResult:
    """Scores the test split. The validation split is scored again for its charts, or to apply a threshold."""
    recipe, splits = built.run.recipe, built.prepared.manifest.splits
    tested = score_split(job, run, on("test"), reporter, "test") if "test" in splits else None
    has_threshold = recipe.evaluate.threshold is not None
    if "validation" not in splits or not (has_threshold or (built.prepared.schema.sampling == "rows" and not tested)):
        return tested or WorkerResult()
    again = score_split(job, run, on("validation"), reporter, "validation", recipe.train.validation_batches)
    return (tested or again).model_copy(update={"validation": again.validation})


def _has_default_loss(built: BuiltModel) -> bool:
    return bool(built.probe and not (built.loss or built.run.recipe.train.loss or built.prepared.schema.weight))


def restore_trained(built: BuiltModel, job: Job) -> None:
    snapshots = Snapshots(built.run.folder)
    assert job.snapshot is not None
    snapshot = snapshots.read(job.snapshot)
    arrays = load_arrays(snapshots, snapshot, Path(job.scratch))
    restore_model(built.model, built.prepared.folder.name, snapshot, arrays)


def _stage_model(
    built: BuiltModel, run: Run, lease: Lease, folder: Path, model: keras.Model, serving: Serving
) -> ExportedModel:
    """Uploads the exported files to the attempt's folder, for the collect stage to publish."""
    prepared, decisions = built.prepared, serving.decisions
    sampled = []
    if prepared.schema.sampling == "token_stream":
        language = saved_language_model(folder, prepared.vocabulary, run.recipe.data.text)
        sampled = language.sample([], _SAMPLED_SENTENCES, 1.0, run.recipe.seed, _SAMPLED_WORDS)
    lease.check()
    files = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        (run.attempt_folder / "model" / name).upload(path)
        files.append(StoredFile(name=name, size=path.stat().st_size, sha256=Location(str(path)).sha256()))
    return ExportedModel(
        weights_sha256=weights_sha256(model, decisions),
        decisions=dict(decisions),
        model_files=files,
        sampled_text=sampled,
        gives_probabilities=tuple(map(bool, serving.gives_probabilities)),
        limits=serving.limits,
        has_default_loss=_has_default_loss(built),
    )
