"""A worker's part in comparing a run's model with the latest one. Both are scored in the form that is served."""

import math
from pathlib import Path

from trainshed.config.user_code import unpack_code
from trainshed.data.shards.prepared import Prepared, trained_schema
from trainshed.inference.predictions import Predictor
from trainshed.inference.published_scores import PublishedScores
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.runs.serving import serving_of
from trainshed.store import Location
from trainshed.training.devices import configure_devices
from trainshed.training.evaluator import Evaluator
from trainshed.training.images.batches import open_batches
from trainshed.worker.scoring import added_up


def rescore(job: Job, reporter: Reporter) -> WorkerResult:
    configure_devices(job)
    reporter.phase = Phase.BUILDING
    run, scratch, workers = Run.open(job.run_uri), Path(job.scratch), len(job.peers)
    trained = run.trained_by()
    ours = Prepared.open(Location(job.prepared_uri)).for_model(trained.recipe)
    unpack_code(trained.code(), scratch)
    assert run.recipe.gate is not None

    def scores(name: str, model: Run, data: Prepared, split: str) -> dict[str, float] | None:
        serving, schema = serving_of(model), trained_schema(model)
        (copies := scratch / name).mkdir(exist_ok=True)
        predictor = Predictor(model.model_folder.local_folder(copies), schema, serving.gives_probabilities)
        # A language model's labels are its own words.
        manifest = (data if schema.sampling == "token_stream" else ours).manifest
        batches = open_batches(data, split, serving.recipe, job.rank, workers, copies)
        parts = PublishedScores(predictor, schema, manifest, trained.recipe.train, batches)
        reporter.started = True
        evaluator = Evaluator(parts, manifest.data_schema, parts, reporter)
        totals = added_up(evaluator.totals(job.rank, workers), job, run, name, reporter)
        return None if job.rank else {key: v for key, v in evaluator.scores(totals).items() if math.isfinite(v)}

    theirs = Prepared.open(Location(job.rescored_uri or ""))
    return WorkerResult(
        test=scores("ours", run, ours, run.recipe.gate.split),
        latest_test=scores("latest", Run.open(job.trained_uri or ""), theirs, "test"),
    )
