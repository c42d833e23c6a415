"""A worker's part of the predict stage."""

from collections.abc import Callable, Iterator
from pathlib import Path

from trainshed.config.data import Text
from trainshed.config.recipe import Features
from trainshed.data.loader.batches import POSITION
from trainshed.data.loader.sample_order import share
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.arrow_io import read_table
from trainshed.data.shards.prepared import Prepared, vocabulary_in
from trainshed.data.shards.schema import SAMPLE_ID, VOCABULARY
from trainshed.inference.features import extracted
from trainshed.inference.language_model import LanguageModel, saved_language_model
from trainshed.inference.predictions import Predictor
from trainshed.inference.row_writer import with_kept, write_rows
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.runs.serving import serving_of
from trainshed.runs.stage_results import PrepareResult
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.training.build import build_model
from trainshed.training.devices import configure_devices
from trainshed.training.images.batches import open_batches
from trainshed.worker.evaluate import restore_trained

_SENTENCES_AT_ONCE = 2000


def predict(job: Job, reporter: Reporter) -> WorkerResult:
    configure_devices(job)
    reporter.phase = Phase.BUILDING
    run, trained, scratch = Run.open(job.run_uri), Run.open(job.trained_uri or ""), Path(job.scratch)
    inputs, settings, workers = Prepared.open(Location(job.prepared_uri)), run.attempt.prediction, len(job.peers)
    assert settings is not None
    if inputs.schema.sampling == "token_stream":
        language = load_language_model(trained, run.recipe.data.text, scratch)
        rows = _scored_sentences(language, inputs, job.rank, workers, reporter.note_progress)
    else:
        batches = open_batches(inputs, "test", run.recipe, job.rank, workers, scratch).scoring(
            job.rank, workers, ids=True
        )
        if not settings.layers:
            folder = trained.model_folder.local_folder(scratch)
            predictor = Predictor(folder, inputs.schema, serving_of(trained))
            rows = _predicted(predictor, batches, reporter.note_progress)
        else:
            # Only the builder knows the layers, and it needs what the run was trained from.
            places = {
                "prepared_uri": trained.result_of(PrepareResult).prepared,
                "trained_uri": trained.trained_by().folder.uri,
            }
            built = build_model(job.model_copy(update=places))
            restore_trained(built, job)
            rows = extracted(built, Features(layers=settings.layers, label=None), batches, reporter.note_progress)
        rows = with_kept(rows, inputs)
    reporter.started = True
    with reporter.during(Phase.SCORING):
        files = write_rows(rows, run.folder / "output", settings.format, job.rank, Lease(run.folder, job.lease))
    return WorkerResult(files=files)


def _predicted(
    predictor: Predictor, batches: Iterator[Columns], note_progress: Callable[[], None]
) -> Iterator[Columns]:
    for batch in batches:
        yield predictor(batch) | {POSITION: batch[POSITION]}
        note_progress()


def load_language_model(trained: Run, text: Text, scratch: Path) -> LanguageModel:
    folder = trained.model_folder.local_folder(scratch)
    return saved_language_model(folder, vocabulary_in((folder / VOCABULARY).read_bytes()), text)


def _scored_sentences(
    language: LanguageModel, inputs: Prepared, rank: int, workers: int, note_progress: Callable[[], None]
) -> Iterator[Columns]:
    split, first = inputs.manifest.splits["test"], 0
    own = share(split.rows, rank, workers)
    for shard in split.shards:
        rows = range(max(own.start - first, 0), min(own.stop - first, shard.rows))
        first += shard.rows
        if not rows:
            continue
        for batch in read_table(inputs.folder / shard.name).slice(rows.start, len(rows)).to_batches(_SENTENCES_AT_ONCE):
            ids = batch[SAMPLE_ID].to_numpy(zero_copy_only=False)
            yield {SAMPLE_ID: ids} | language.scored(batch["tokens"].to_pylist(), note_progress)
