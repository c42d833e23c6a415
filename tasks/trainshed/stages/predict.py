"""The predict stage: brings new inputs into the form of a run's data on Spark, and has workers score them.

A prediction is a run of its own inside the trained one. `data.test` is its input, and `features` says what to write.
"""

import logging

from trainshed.data.catalog import Catalog, prediction_source
from trainshed.data.describe import unseen_shares
from trainshed.data.notes import taking_notes
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.data.shards.prepared import Manifest, trained_schema
from trainshed.runs.run import Outcome, Run
from trainshed.runs.stage_results import PredictResult, PrepareResult, TrainResult
from trainshed.spark.session import start_spark
from trainshed.stages.context import StageContext
from trainshed.stages.prepare.images import encode_images
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.stages.prepare.stage import with_copies
from trainshed.stages.prepare.table import encode_table
from trainshed.stages.prepare.text import encode_text
from trainshed.stages.prepare.user_modules import user_modules
from trainshed.store.records import MANIFEST, write_record

_ENCODERS = {"table": encode_table, "images": encode_images, "text": encode_text}
# Some words of any text are new.
_USUAL_UNSEEN_WORDS = 0.2

log = logging.getLogger(__name__)


def predict(context: StageContext) -> PredictResult:
    run, trained = context.run, Run.open(context.run.folder.parent.parent)
    schema, spark = trained_schema(trained.folder), start_spark()
    catalog = with_copies(
        spark, Catalog({"test": prediction_source(run.recipe.data, schema)}, None, schema.source), run.store
    )
    job = PrepareJob(spark, run.recipe, "source", run.scratch / "input", run.scratch / "parts", SHARD_BYTES)
    with user_modules(run.recipe, run.code()), taking_notes() as notes:
        split = _ENCODERS[schema.source](job, catalog.splits["test"], schema, trained.model_folder)["test"].split()
    write_record(job.folder / MANIFEST, Manifest.of("source", schema, {"test": split}, []))
    for warning in notes.warnings.values():
        log.warning("%s", warning)
    unseen = unseen_shares(schema, split)
    for each in (each for each in schema.inputs if unseen.get(each.name)):
        usual = each.type in ("text", "words") and unseen[each.name] < _USUAL_UNSEEN_WORDS
        message = f"{unseen[each.name]:.1%} of the values of '{each.name}' were unseen or too rare in training."
        log.log(logging.INFO if usual else logging.WARNING, "%s", message)
    run.record("prepare", Outcome.of(PrepareResult(prepared=job.folder.uri)))
    step = trained.result_of(TrainResult).model_step
    results = context.run_workers("predict", step, lambda: step, trained)
    files = [file for result in results for file in result.files]
    return PredictResult(step=step, rows=split.rows, files=files, unseen=unseen)
