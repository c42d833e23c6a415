"""Prepares a table on Spark."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from trainshed.data.catalog import Catalog
from trainshed.data.columns.augment import without_augment
from trainshed.data.formats import Source
from trainshed.data.readers.rows import ReadOptions
from trainshed.data.shards.arrow_io import Part, read_table
from trainshed.data.shards.placement import IN_ORDER, Placement
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.data.tables.cells import HashedHoldout
from trainshed.data.tables.fitting import hashed_holdout
from trainshed.data.tables.parts import PartsBySplit, TablePart, read_parts
from trainshed.data.tables.roles import reading_of, stated_id
from trainshed.data.tables.steps import ReadyTable, as_trained, fit_table
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.spark.session import task_scratch
from trainshed.stages.prepare.passes import Finish, Labelled, PrepareJob
from trainshed.stages.prepare.photographs import encoded_parts, mean_files
from trainshed.store import Location


def _workspace(job: PrepareJob) -> Workspace:
    return Workspace(without_augment(job.recipe), job.map, job.scratch, task_scratch, job.piece_bytes)


def _parts(job: PrepareJob, sources: Mapping[str, Source], reading: ReadOptions, labelled: bool) -> PartsBySplit:
    work, queries = _workspace(job), {split: source.query for split, source in sources.items() if source.query}
    parts = read_parts(work, {split: source for split, source in sources.items() if not source.query}, reading)
    job.refuse_empty(parts)
    if queries or job.recipe.data.prepare:
        # Imported late, since Spark's SQL brings in pandas.
        from trainshed.stages.prepare.dataframes import through_dataframes

        parts = through_dataframes(work, parts, queries, labelled)
        job.refuse_empty(parts, after=job.recipe.data.prepare)
    return parts


def _for_second_pass(
    job: PrepareJob, table: ReadyTable, holdout: HashedHoldout | None
) -> tuple[Mapping[str, Sequence[Part]], Finish]:
    encoding = table.encoding

    def encode(split: str, part: TablePart) -> pa.Table:
        return encoding.finish(part, holdout if split == "train" else None)

    if encoding.schema.encoded_keys:
        return encoded_parts(job, table.parts, encode), lambda item: read_table(Location(item.part.uri))
    return table.parts, lambda item: encode(item.split, item.part)


def prepare_table(job: PrepareJob, catalog: Catalog) -> Manifest:
    work, data = _workspace(job), job.recipe.data
    table = fit_table(work, _parts(job, catalog.splits, reading_of(data, job.piece_bytes), True), job.folder)
    schema, holdout = table.encoding.schema, hashed_holdout(work, table.encoding.roles)
    parts, finish = _for_second_pass(job, table, holdout)
    train = parts["train"]
    placement = Placement.of(train, 0, True, job.piece_bytes) if holdout else job.placement(train, scattered=True)
    stats = job.second_pass(parts, placement, finish, schema)
    if holdout and "validation" not in stats:
        raise InputError(
            f"data.holdout takes none of the {placement.rows} rows of {data.source_of('train')}. Raise it."
        )
    return job.manifest(schema, stats, [*table.files, *mean_files(job, schema, stats["train"])])


def encode_table(
    job: PrepareJob, source: Source, schema: Schema, model_folder: Location, labelled: Labelled | None = None
) -> StatsBySplit:
    data, names, split = (
        job.recipe.data,
        tuple(each.name for each in schema.inputs),
        labelled.split if labelled else "test",
    )
    wanted = [each.name for each in schema.fields] if labelled else names
    columns = None if data.prepare else (*wanted, stated_id(data) or schema.id or "id")
    reading = replace(reading_of(data, job.piece_bytes), columns=columns, known=(*names, *data.labels))
    parts = _parts(job, {split: source}, reading, bool(labelled))
    table = as_trained(_workspace(job), parts, schema, model_folder, bool(labelled))
    run_work = _workspace(replace(job, recipe=labelled.recipe)) if labelled else None
    holdout = hashed_holdout(run_work, table.encoding.roles) if run_work else None
    ready, finish = _for_second_pass(job, table, holdout)
    placement = job.placement(ready[split], scattered=True) if split == "train" and not holdout else IN_ORDER
    return job.second_pass(ready, placement, finish, schema)
