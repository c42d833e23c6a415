"""Prepares a table on Spark."""

from collections.abc import Mapping
from dataclasses import replace

from trainshed.data.catalog import Catalog
from trainshed.data.formats import Source
from trainshed.data.readers.rows import Reading
from trainshed.data.shards.placement import IN_ORDER, Placement
from trainshed.data.shards.prepared import MEAN, Manifest, write_array
from trainshed.data.shards.schema import IMAGE, Schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.data.tables.fitting import hashed_holdout
from trainshed.data.tables.parts import Parts, read_parts
from trainshed.data.tables.roles import reading_of, stated_id
from trainshed.data.tables.steps import as_trained, fit_table
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.spark.session import task_scratch
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.store import Location


def _workspace(job: PrepareJob) -> Workspace:
    return Workspace(job.recipe, job.map, job.scratch, task_scratch, job.piece_bytes)


def _parts(job: PrepareJob, sources: Mapping[str, Source], reading: Reading, labelled: bool) -> Parts:
    work, queries = _workspace(job), {split: source.query for split, source in sources.items() if source.query}
    parts = read_parts(work, {split: source for split, source in sources.items() if not source.query}, reading)
    job.refuse_empty(parts)
    if queries or job.recipe.data.prepare:
        # Imported late, since Spark's SQL brings in pandas.
        from trainshed.stages.prepare.dataframes import through_dataframes

        parts = through_dataframes(work, parts, queries, labelled)
        job.refuse_empty(parts, after=job.recipe.data.prepare)
    return parts


def prepare_table(job: PrepareJob, catalog: Catalog) -> Manifest:
    work, data = _workspace(job), job.recipe.data
    table = fit_table(work, _parts(job, catalog.splits, reading_of(data, job.piece_bytes), True), job.folder)
    encoding, train = table.encoding, table.parts["train"]
    holdout = hashed_holdout(work, encoding.roles)
    placement = Placement.of(train, 0, True, job.piece_bytes) if holdout else job.placement(train, scattered=True)
    stats = job.second_pass(
        table.parts,
        placement,
        lambda item: encoding.finish(item.part, holdout if item.split == "train" else None),
        encoding.schema,
    )
    if holdout and "validation" not in stats:
        raise InputError(
            f"data.holdout takes none of the {placement.rows} rows of {data.source_of('train')}. Raise it."
        )
    manifest = job.manifest(encoding.schema, stats, table.files)
    if IMAGE in manifest.columns:
        mean = (stats["train"].pixels / manifest.splits["train"].rows).reshape(manifest.columns[IMAGE].shape)
        return manifest.model_copy(update={"files": [*table.files, write_array(job.folder / MEAN, mean)]})
    return manifest


def encode_table(job: PrepareJob, source: Source, schema: Schema, model_folder: Location) -> StatsBySplit:
    data, names = job.recipe.data, tuple(each.name for each in schema.inputs)
    reading = reading_of(data, job.piece_bytes)
    columns = None if data.prepare else (*names, stated_id(data) or schema.id or "id")
    parts = _parts(job, {"test": source}, replace(reading, columns=columns, known=(*names, *data.labels)), False)
    table = as_trained(_workspace(job), parts, schema, model_folder)
    encoding = table.encoding
    return job.second_pass(table.parts, IN_ORDER, lambda item: encoding.finish(item.part), schema)
