"""The steps from a table's parts to their encoding, for training and for prediction."""

from dataclasses import dataclass, replace

from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.schema import Schema
from trainshed.data.tables.encoding import Encoding
from trainshed.data.tables.file_spellings import gather_evidence, shown_spellings, with_spellings
from trainshed.data.tables.fitting import fit_schema
from trainshed.data.tables.parts import PartsBySplit
from trainshed.data.tables.roles import Roles, TypedColumn, decide_roles, require_columns, stated_id
from trainshed.data.tables.workspace import Workspace
from trainshed.store import Location
from trainshed.store.records import StoredFile


@dataclass(frozen=True)
class ReadyTable:
    encoding: Encoding
    parts: PartsBySplit
    files: list[StoredFile]

    @classmethod
    def of(cls, encoding: Encoding, parts: PartsBySplit, files: list[StoredFile], piece_bytes: int) -> "ReadyTable":
        return cls(encoding, {split: encoding.sized(some, piece_bytes) for split, some in parts.items()}, files)


def fit_table(work: Workspace, parts: PartsBySplit, folder: Location) -> ReadyTable:
    earlier = EarlierModel.of(work.recipe)
    roles = decide_roles(work, parts["train"], earlier.schema if earlier else None)
    require_columns(parts, roles)
    evidence = gather_evidence(work, parts, roles.spelt)
    parts = with_spellings(work, parts, roles.spelt, evidence, {})
    schema, files = fit_schema(work, parts["train"], roles, shown_spellings(evidence, roles.spelt), folder, earlier)
    return ReadyTable.of(Encoding(schema, roles, folder), parts, files, work.piece_bytes)


def as_trained(
    work: Workspace, parts: PartsBySplit, schema: Schema, folder: Location, labelled: bool = False
) -> ReadyTable:
    """`folder` holds the trained model's vocabularies."""
    roles = Roles.for_prediction(schema, stated_id(work.recipe.data), next(iter(parts.values())))
    if labelled:
        labels = [TypedColumn.trained("data.label", each) for each in schema.labels]
        weight = TypedColumn.trained("data.weight", schema.weight) if schema.weight else None
        roles = replace(roles, labels=labels, weight=weight, id=schema.id)
    require_columns(parts, roles)
    parts = with_spellings(work, parts, roles.spelt, gather_evidence(work, parts, roles.spelt), schema.spellings)
    return ReadyTable.of(Encoding(schema, roles, folder), parts, [], work.piece_bytes)
