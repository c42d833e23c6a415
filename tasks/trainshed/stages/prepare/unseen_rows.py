"""Encodes, for each of two models, the rows of a source that neither has trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.corpus.sentence_keys import sentence_keys
from trainshed.data.formats import Source
from trainshed.data.loader.blocks import most_rows
from trainshed.data.readers.rows import ReadOptions
from trainshed.data.shards.arrow_io import Part, write_table
from trainshed.data.shards.schema import NUMBERED, SEEN, SIDE, Schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.data.splitting.sides import unseen_rows
from trainshed.data.splitting.trained_rows import TrainedRows
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.steps import ReadyTable, as_trained, hasher_for
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.stages.prepare.for_a_model import with_copy, write_manifest
from trainshed.stages.prepare.passes import PrepareJob, place
from trainshed.stages.prepare.rows import labelled_parts, write_shards
from trainshed.stages.prepare.text import encode_text, text_parts
from trainshed.stages.prepare.user_modules import user_modules
from trainshed.store import Location

Sides = NDArray[np.uint8]


@dataclass(frozen=True)
class Candidate:
    """A model, with the job that reads the source in its way and the schema that encodes it."""

    model: Run
    job: PrepareJob
    schema: Schema

    @property
    def trained(self) -> TrainedRows:
        return TrainedRows.of_run(self.model.folder)

    @property
    def columns(self) -> list[str]:
        hashed = [name for each in self.trained.sets for name in each.hashed if name != NUMBERED]
        named = filter(None, [self.schema.id or "id", self.job.plan.split_by.column])
        return [*(each.name for each in self.schema.fields), *hashed, *named]

    @property
    def way_of_reading(self) -> object:
        plan = self.job.plan
        return plan.text, plan.prepare, plan.prepare and self.model.attempt.data_code


def _read(candidate: Candidate, source: Source, columns: Sequence[str]) -> list[Any]:
    job, plan, schema = candidate.job, candidate.job.plan, candidate.schema
    if schema.sampling != "rows":
        return text_parts(job, {"test": source})["test"]
    known = (*(each.name for each in schema.fields), *plan.labels)
    reading = ReadOptions(None if plan.prepare else tuple(columns), known, plan.csv, job.piece_bytes, plan.table)
    return labelled_parts(job, {"test": source}, reading, schema.before_prepare)[0]["test"]


def _only(scratch: Location, item: tuple[int, Any, Sides]) -> Part:
    """Returns a part with its rows' sides. A table's keeps only the rows that are scored."""
    number, part, sides = item
    file = scratch / f"unseen-{number}"
    if not isinstance(part, TablePart):
        file.write(sides.tobytes())
        return replace(part, sides=file.uri)  # type: ignore[no-any-return]
    table = part.nested().append_column(SIDE, pa.array(sides)).filter(sides != SEEN)
    return replace(part, uri=file.uri, start=0, rows=len(table), size=write_table(table, file).size)


def _encode(candidate: Candidate, parts: Sequence[Part], table: ReadyTable | None, sides: Sides) -> StatsBySplit:
    job = candidate.job
    items = [(each.number, each.part, sides[each.first_row :][: each.part.rows]) for each in place("test", parts)]
    chosen = job.map(partial(_only, job.scratch), [item for item in items if (item[2] != SEEN).any()])
    if table is None:
        return encode_text(job, chosen, candidate.schema, candidate.model.model_folder)
    return write_shards(job, replace(table, parts={"test": chosen}))


def encode_unseen(candidates: Sequence[Candidate], source: Source, is_training_file: bool) -> None:
    """Writes prepared data to each job's folder. Both have the same rows, in the first model's blocks."""
    source = with_copy(candidates[0].job, source, candidates[0].model.store)
    columns = [name for each in candidates for name in each.columns]
    read: dict[object, list[Any]] = {}
    ready, found = [], []
    for each in candidates:
        with user_modules(each.model.recipe, each.model.code()):
            # Once if that will do, since a query may give its rows in another order each time.
            parts = read[each.way_of_reading] = read.get(each.way_of_reading) or _read(each, source, columns)
            table, keys_of, trained = None, sentence_keys, each.trained
            if each.schema.sampling == "rows":
                table = as_trained(each.job.workspace, {"test": parts}, each.schema, each.model.model_folder, True, {})
                parts, keys_of = table.parts["test"], hasher_for(each.job.workspace, table.encoding.roles)  # type: ignore[assignment]
            ready.append((parts, table))
            found.append(unseen_rows(each.job.map, parts, keys_of, trained, is_training_file))
    ours, theirs = found
    if len(ours) != len(theirs):
        raise InputError(
            f"Prepared in its way, the data has {len(theirs):,} rows, and in this run's way {len(ours):,}."
        )
    if not len(rows := np.flatnonzero((ours != SEEN) & (theirs != SEEN))):
        raise InputError("It has trained on all the rows that this run is scored on.")
    rows, sides = rows[:: math.ceil(len(rows) / most_rows(candidates[0].schema))], np.full(len(ours), SEEN, np.uint8)
    sides[rows] = ours[rows]
    for each, (parts, table) in zip(candidates, ready, strict=True):
        with user_modules(each.model.recipe, each.model.code()):
            write_manifest(each.model, each.job, each.schema, _encode(each, parts, table, sides))
