"""Brings data into the form that a trained model takes, with that model's own column types."""

from collections.abc import Sequence

from trainshed.data.catalog import Catalog
from trainshed.data.formats import Source
from trainshed.data.shards.prepared import Manifest, Split
from trainshed.data.shards.schema import Schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.runs.run import Run
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.stages.prepare.rows import encode_rows
from trainshed.stages.prepare.stage import with_copies
from trainshed.stages.prepare.text import encode_text, text_parts
from trainshed.stages.prepare.user_modules import user_modules
from trainshed.store import Location
from trainshed.store.records import MANIFEST, StoredFile, write_record


def with_copy(job: PrepareJob, source: Source, store: Location) -> Source:
    return with_copies(job.spark, Catalog({"test": source}, None, job.plan.kind), store).splits["test"]


def encode_for(model: Run, job: PrepareJob, source: Source, schema: Schema, keep: Sequence[str] = ()) -> Split:
    """Writes the input of a prediction to the job's folder, as the one split `test`."""
    source = with_copy(job, source, model.store)
    with user_modules(model.recipe, model.code()):
        if schema.sampling == "rows":
            stats = encode_rows(job, source, schema, model.model_folder, keep)
        else:
            stats = encode_text(job, text_parts(job, {"test": source})["test"], schema, model.model_folder)
    return write_manifest(model, job, schema, stats)


def write_manifest(model: Run, job: PrepareJob, schema: Schema, stats: StatsBySplit) -> Split:
    split, files = stats["test"].split(), []
    # The loader needs the words, or the values that make up `features`.
    for name in (each.file for each in schema.inputs if each.file and schema.model_takes != "dict"):
        (job.folder / name).write(content := (model.model_folder / name).read())
        files.append(StoredFile.of(name, content))
    write_record(job.folder / MANIFEST, Manifest.of("source", schema, {"test": split}, files))
    return split
