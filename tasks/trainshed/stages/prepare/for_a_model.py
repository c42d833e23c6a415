"""Brings data into the form that a trained model takes, with that model's own encoders."""

from trainshed.data.catalog import Catalog
from trainshed.data.formats import Source
from trainshed.data.shards.prepared import Manifest, Split
from trainshed.data.shards.schema import VOCABULARY, Schema
from trainshed.runs.run import Run
from trainshed.stages.prepare.images import encode_images
from trainshed.stages.prepare.passes import Labelled, PrepareJob
from trainshed.stages.prepare.stage import with_copies
from trainshed.stages.prepare.table import encode_table
from trainshed.stages.prepare.text import encode_text
from trainshed.stages.prepare.user_modules import user_modules
from trainshed.store.records import MANIFEST, StoredFile, write_record

_ENCODERS = {"table": encode_table, "images": encode_images, "text": encode_text}


def encode_for(model: Run, job: PrepareJob, source: Source, schema: Schema, labelled: Labelled | None = None) -> Split:
    """Writes prepared data to the job's folder, with the one split `test`."""
    source = with_copies(job.spark, Catalog({"test": source}, None, schema.source), model.store).splits["test"]
    with user_modules(job.recipe, model.code()):
        stats = _ENCODERS[schema.source](job, source, schema, model.model_folder, labelled)
    split = stats["validation" if labelled and labelled.split == "train" else "test"].split()
    files = []
    if schema.source == "text":
        (job.folder / VOCABULARY).write(words := (model.model_folder / VOCABULARY).read())
        files.append(StoredFile.of(VOCABULARY, words))
    write_record(job.folder / MANIFEST, Manifest.of("source", schema, {"test": split}, files))
    return split
