"""The steps from a table's parts to their encoding, for training and for a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa

from trainshed.config.data import SPLITS
from trainshed.data.columns.values import value_type
from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.schema import Schema
from trainshed.data.splitting.sides import Division, divide
from trainshed.data.splitting.trained_rows import TrainedRows
from trainshed.data.tables.encoding import Encoding
from trainshed.data.tables.file_spellings import FileSpellings
from trainshed.data.tables.fitting import fit_schema
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.roles import Roles, decide_roles, missing_column, prediction_id, require_columns
from trainshed.data.tables.row_keys import RowHasher
from trainshed.data.tables.typed_rows import wider
from trainshed.data.tables.workspace import Workspace
from trainshed.store import Location
from trainshed.store.records import StoredFile


@dataclass(frozen=True)
class ReadyTable:
    """A table's parts with all that is needed to encode them, and the vocabularies that were written."""

    encoding: Encoding
    parts: PartsBySplit
    files: list[StoredFile]
    division: Division | None = None


def _checked(parts: PartsBySplit, roles: Roles, split_by: str | None = None) -> PartsBySplit:
    claimed = frozenset(each.name for each in roles.columns)
    parts = {split: [replace(part, claimed=claimed) for part in parts[split]] for split in SPLITS if split in parts}
    require_columns(parts, roles, split_by)
    return parts


def hasher_for(work: Workspace, roles: Roles) -> RowHasher:
    plan = work.plan
    return RowHasher(roles, work.task_scratch, plan.split_by, roles.id if plan.kind == "table" or plan.id else None)


def _divided(work: Workspace, parts: PartsBySplit, roles: Roles, earlier: EarlierModel | None) -> Division:
    hasher, train, before = hasher_for(work, roles), parts["train"], TrainedRows(work.scratch)
    # A model of other columns has seen none of these rows.
    if earlier and {each.name for each in earlier.schema.inputs} & {each.name for each in roles.inputs}:
        before = TrainedRows.of_run(earlier.folder.parent).only(lambda hashed: hasher.can_hash(hashed, train[0]))
    return divide(work.map, work.plan, parts, hasher, hasher.own(work, train), before, work.scratch)


def fit_table(work: Workspace, parts: PartsBySplit, folder: Location) -> ReadyTable:
    """Holds rows out, fits the column types to the others, and writes their vocabularies into `folder`."""
    earlier = EarlierModel.of(work.plan.earlier_model)
    roles = decide_roles(work, parts["train"], earlier.schema if earlier else None)
    checked = _checked(parts, roles, work.plan.split_by.column)
    kept = kept_types([part for some in checked.values() for part in some], work.plan.kept, "evaluate.slices")
    parts, spellings = FileSpellings(work, checked, roles.spelt).for_training()
    roles = roles.with_spellings(spellings)
    division = _divided(work, parts, roles, earlier)
    schema, files = fit_schema(work, division.parts["train"], roles, folder, earlier)
    roles = roles.with_spellings({each.name: each.spelling for each in schema.fields})
    return ReadyTable(Encoding(schema, roles, folder, work.task_scratch, kept), division.parts, files, division)


def as_trained(
    work: Workspace, parts: PartsBySplit, schema: Schema, folder: Location, labelled: bool, kept: dict[str, pa.DataType]
) -> ReadyTable:
    """Readies rows for a trained model, whose vocabularies are in `folder`."""
    roles = Roles.trained(schema, work.plan.csv.missing, labelled)
    roles = roles if labelled else replace(roles, id=prediction_id(schema, work.plan.id, next(iter(parts.values()))))
    files, trained = (
        FileSpellings(work, _checked(parts, roles), roles.spelt),
        {e.name: e.spelling for e in roles.columns},
    )
    # Labelled rows are another run's own, and must be read as that run read them.
    parts = files.for_training(trained)[0] if labelled else files.for_a_model(trained)
    return ReadyTable(Encoding(schema, roles, folder, work.task_scratch, kept), parts, [])


def kept_types(parts: Sequence[TablePart], names: Sequence[str], key: str = "--keep") -> dict[str, pa.DataType]:
    """Returns, for each column to copy into the shards, a type that holds its cells in every file."""
    types = {}
    for name in names:
        if not any(part.has(name) for part in parts):
            raise missing_column(key, parts[0], name)
        found = [value_type(part.schema.field(own)) for part in parts if (own := part.find(name))]
        types[name] = reduce(wider, found) if found else pa.string()
    return types
