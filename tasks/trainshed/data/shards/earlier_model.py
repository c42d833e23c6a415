"""What the model in `train.init_from` knew of its data. That carries over, so its weights keep their meaning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from trainshed.data.shards.packing import Packer
from trainshed.data.shards.prepared import DATA_PROFILE, Manifest, vocabulary_in
from trainshed.data.shards.schema import SCHEMA, VOCABULARY, Field, Schema
from trainshed.store import Location
from trainshed.store.records import digest_of, read_record


@dataclass(frozen=True)
class EarlierModel:
    """The schema and the vocabularies of a published model."""

    schema: Schema
    folder: Location
    schema_file: Location

    @classmethod
    def of(cls, model_file: str | None) -> Self | None:
        """Opens what lies beside a `model.keras`. Returns None unless that is in a folder that a run published."""
        if model_file is None:
            return None
        folder = Location(model_file).parent
        if schema := read_record(folder / SCHEMA, Schema):
            return cls(schema, folder, folder / SCHEMA)
        # A run of format 1 keeps its schema beside the model's folder.
        manifest = read_record(folder.parent / DATA_PROFILE, Manifest) if folder.name == "model" else None
        return cls(manifest.data_schema, folder, folder.parent / DATA_PROFILE) if manifest else None

    def field(self, name: str) -> Field | None:
        return next((each for each in self.schema.fields if each.name == name), None)

    def file_of(self, field: Field) -> bytes | None:
        return (self.folder / field.file).read() if field.file else None

    @property
    def feature_names(self) -> tuple[str, ...]:
        return Packer(self.schema, lambda name: (self.folder / name).read()).names

    @property
    def vocabulary(self) -> list[str]:
        """A language model's words."""
        return vocabulary_in((self.folder / VOCABULARY).read()) if self.schema.source == "text" else []

    @property
    def vocabularies(self) -> list[Location]:
        return [self.folder / each.file for each in self.schema.fields if each.file]

    @property
    def digest(self) -> str:
        manifest = read_record(self.folder.parent / DATA_PROFILE, Manifest)
        rows = [manifest.has_unknown_rows, *(file.sha256 for file in manifest.key_files)] if manifest else []
        return digest_of([self.schema.model_dump(mode="json"), [file.sha256() for file in self.vocabularies], rows])


def extended(earlier: Sequence[str], now: Iterable[str], most: int | None = None) -> list[str]:
    """Returns the earlier values in their places, and then the new ones for which there is room."""
    return list(dict.fromkeys([*earlier, *now]))[: most and max(most, len(earlier))]
