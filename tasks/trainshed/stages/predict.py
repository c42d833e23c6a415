"""The predict stage: brings new inputs into the form of a run's data on Spark, and has workers score them.

A prediction is a run of its own inside the trained one. `data.test` is its input, and `features` says what to write.
"""

import numpy as np
import pyarrow as pa

from trainshed.data.catalog import Catalog
from trainshed.data.columns.image_layout import channel_order
from trainshed.data.columns.image_parts import ImagePart
from trainshed.data.columns.table_layout import TableLayout
from trainshed.data.formats import Source, find_source
from trainshed.data.readers.image_decoding import recolored
from trainshed.data.shards.arrow_io import column_array, read_table, tensor_column
from trainshed.data.shards.placement import SHARD_BYTES, Placement
from trainshed.data.shards.prepared import DATA_PROFILE, VOCABULARY, Manifest
from trainshed.data.shards.writer import StatsBySplit
from trainshed.errors import InputError
from trainshed.runs.run import Outcome, Run
from trainshed.runs.stage_results import PredictResult, PrepareResult, TrainResult
from trainshed.spark.session import start_spark
from trainshed.stages.context import StageContext
from trainshed.stages.prepare.images import image_parts
from trainshed.stages.prepare.passes import PrepareJob, splits_of
from trainshed.stages.prepare.stage import with_copies
from trainshed.stages.prepare.table import table_parts
from trainshed.stages.prepare.text import encoder_for, text_parts
from trainshed.store import Location
from trainshed.store.records import MANIFEST, read_record, write_record

_IN_ORDER = Placement(rows=0, held_out=0, shard_rows=1, scattered=False)


def predict(context: StageContext) -> PredictResult:
    run, trained = context.run, Run.open(context.run.folder.parent.parent)
    manifest = read_record(trained.folder / DATA_PROFILE, Manifest)
    assert manifest is not None
    source = find_source("INPUT", run.recipe.data.test or (), run.recipe.data.format)
    if source.is_text != manifest.is_text or (manifest.fields and source.format != "parquet"):
        wanted = {"tokens": "text or CSV", "image": "images", "features": "a Parquet table"}[manifest.input_name]
        raise InputError(f"{source.files[0].uri} holds {source.format}, and this model takes {wanted}. Name that.")
    spark = start_spark()
    job = PrepareJob(spark, run.recipe, "source", run.scratch / "input", run.scratch / "parts", SHARD_BYTES)
    source = with_copies(spark, Catalog({"test": source}, None), run.store).splits["test"]
    splits = splits_of(_shards(job, source, manifest, trained))
    write_record(job.folder / MANIFEST, manifest.model_copy(update={"splits": splits, "files": []}))
    run.record("prepare", Outcome.of(PrepareResult(prepared=job.folder.uri)))
    step = trained.result_of(TrainResult).model_step
    results = context.run_workers("predict", step, lambda: step, trained)
    files = [file for result in results for file in result.files]
    return PredictResult(step=step, rows=splits["test"].rows, files=files)


def _shards(job: PrepareJob, source: Source, manifest: Manifest, trained: Run) -> StatsBySplit:
    sources = {"test": source}
    if manifest.is_text:
        words = (trained.model_folder / VOCABULARY).read().decode().split("\n")[:-1]
        encoder = encoder_for(job, words)
        parts = text_parts(job, sources)
        return job.second_pass(parts, _IN_ORDER, lambda item: encoder.finish(item.part, item.first_row))
    if manifest.fields:
        layout = TableLayout(manifest.fields, None)
        rows = table_parts(job, sources, [field.name for field in manifest.fields], labelled=False)
        return job.second_pass(rows, _IN_ORDER, lambda item: layout.finish(item.part))
    height, width, _ = (size or 0 for size in manifest.columns["image"].shape)
    images, order = image_parts(job, sources, (height, width), labelled=False), channel_order(source.format)
    return job.second_pass(images, _IN_ORDER, lambda item: _as_trained(item.part, order, manifest))


def _as_trained(part: ImagePart, order: str, manifest: Manifest) -> pa.Table:
    table, stored = read_table(Location(part.uri)), manifest.columns["image"]
    images = column_array(table, "image", part.spec.shape)
    images = recolored(images, order, manifest.color or "raw") if images.shape[-1] in (1, 3) else images
    if images.shape[1:] != stored.shape or images.dtype != stored.dtype:
        raise InputError(
            f"{part.spec.origin} has the shape {part.spec}, and the model was trained on "
            f"{'x'.join(map(str, stored.shape))} ({stored.dtype}). Give it records of that kind."
        )
    labels = np.zeros(len(table)) if pa.types.is_string(table["label"].type) else table["label"]
    columns = {"image": tensor_column(images), "label": np.asarray(labels, np.int32)}
    return pa.table({"SampleID": table["SampleID"], **columns})
