"""Brings data into the form that a trained model takes, with that model's own column types."""

from collections.abc import Sequence

from trainshed.data.catalog import Catalog
from trainshed.data.formats import Source
from trainshed.data.shards.prepared import Manifest, Split
from trainshed.data.shards.schema import Schema
from trainshed.runs.run import Run
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.stages.prepare.rows import encode_rows
from trainshed.stages.prepare.stage import with_copies
from trainshed.stages.prepare.text import encode_text
from trainshed.stages.prepare.user_modules import user_modules
from trainshed.store.records import MANIFEST, StoredFile, write_record


def encode_for(
    model: Run, job: PrepareJob, source: Source, schema: Schema, labelled: str | None = None, keep: Sequence[str] = ()
) -> Split:
    """Writes prepared data to the job's folder, with the one split `test`.

    To score the model on another run's labels, `labelled` is `test`, or `train` for the rows that it held out of that.
    """
    source = with_copies(job.spark, Catalog({"test": source}, None, job.plan.kind), model.store).splits["test"]
    with user_modules(model.recipe, model.code()):
        if schema.sampling == "rows":
            stats = encode_rows(job, source, schema, model.model_folder, labelled, keep)
        else:
            stats = encode_text(job, source, schema, model.model_folder, labelled)
    split, files = stats["validation" if labelled == "train" else "test"].split(), []
    # The loader needs the words, or the values that make up `features`.
    for name in (each.file for each in schema.inputs if each.file and schema.model_takes != "dict"):
        (job.folder / name).write(content := (model.model_folder / name).read())
        files.append(StoredFile.of(name, content))
    write_record(job.folder / MANIFEST, Manifest.of("source", schema, {"test": split}, files))
    return split
