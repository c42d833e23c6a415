"""A worker's part in comparing a run's model with the latest one. Both are scored in the form that is served."""

from pathlib import Path

from trainshed.config.user_code import unpack_code
from trainshed.data.shards.prepared import Prepared, trained_schema
from trainshed.inference.predictions import Predictor
from trainshed.inference.published_scores import PublishedScores
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import COMPARED, Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.runs.serving import serving_of
from trainshed.runs.uncertainty import Replicates
from trainshed.store import Location
from trainshed.training.devices import configure_devices
from trainshed.training.evaluator import Evaluator
from trainshed.training.images.batches import open_batches
from trainshed.training.labels.head import heads_of
from trainshed.worker.replicates import replicates_of


def rescore(job: Job, reporter: Reporter) -> WorkerResult:
    configure_devices(job)
    reporter.phase = Phase.BUILDING
    run, scratch, workers = Run.open(job.run_uri), Path(job.scratch), len(job.peers)
    trained = run.trained_by()
    ours = Prepared.open(Location(job.prepared_uri)).for_model(trained.recipe)
    unpack_code(trained.code(), scratch)

    def replicates(name: str, model: Run) -> Replicates:
        serving, schema, data = (
            serving_of(model),
            trained_schema(model),
            Prepared.open(Location(job.rescored_uri or "") / name),
        )
        (copies := scratch / name).mkdir(exist_ok=True)
        predictor = Predictor(folder := model.model_folder.local_folder(copies), schema, serving)
        # A language model's labels are its own words.
        manifest = (data if schema.sampling == "token_stream" else ours).manifest
        batches = open_batches(data, "test", serving.recipe, job.rank, workers, copies, by_block=True)
        heads = heads_of(data.schema, lambda file: (folder / file).read_bytes())
        parts = PublishedScores(predictor, [head.scored_by(trained.recipe, manifest) for head in heads], batches)
        reporter.started = True
        return replicates_of(Evaluator(parts, data.schema, parts, reporter), job, run, name, reporter)

    models = zip(COMPARED, (run, Run.open(job.trained_uri or "")), strict=True)
    return WorkerResult(replicates={name: replicates(name, model) for name, model in models})
