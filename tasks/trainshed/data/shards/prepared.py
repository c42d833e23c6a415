"""Describes and opens prepared data, which is stored at `<store>/prepared/<fingerprint>/`."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from trainshed.data.shards.schema import VOCABULARY, Schema
from trainshed.data.shards.version1 import from_v1
from trainshed.errors import TrainshedError
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import MANIFEST, Damaged, Record, StoredFile, Versioned, read_record

MEAN = "mean.npy"
STD = "deviation.npy"
DATA_PROFILE = "data.json"
"""A run's own copy of the manifest, which outlives the prepared data."""
PREPARED_NAMES = r"manifest\.json|vocab\.txt|input\d+\.json|(mean|deviation)\.npy|(train|validation|test)-\d{5,}\.arrow"
"""The files that prepared data consists of."""


class Shard(StoredFile):
    """The manifest's entry for one Arrow file of prepared records."""

    rows: int
    tokens: int = 0


class Split(Record):
    """The shards and statistics of one split: train, validation or test."""

    shards: list[Shard]
    class_counts: dict[str, dict[int, int]] = Field(default_factory=dict)
    """By the label's key."""
    unknown: dict[str, int] = Field(default_factory=dict)
    """By the input's key, how many of its values are not in its vocabulary."""
    values: dict[str, int] = Field(default_factory=dict)
    """Out of how many."""
    constant: list[str] = Field(default_factory=list)
    """The keys under which all rows have the same value."""

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def tokens(self) -> int:
        return sum(shard.tokens for shard in self.shards)

    @property
    def unknown_shares(self) -> dict[str, float]:
        return {key: count / max(1, self.values.get(key, self.tokens)) for key, count in self.unknown.items()}


class Manifest(Versioned):
    """Describes prepared data: its schema, its splits and its other files."""

    format: int = 2
    order: str
    data_schema: Schema = Field(alias="schema")
    columns: dict[str, Column]
    """What a shard holds, beside `SampleID`."""
    splits: dict[str, Split]
    files: list[StoredFile]
    """Vocabularies, the mean image, or the mean and standard deviation of `features`."""
    warnings: list[str] = Field(default_factory=list)
    """What was doubtful as the data was read. Every run that uses it repeats them."""

    @classmethod
    def of(cls, order: str, schema: Schema, splits: dict[str, Split], files: list[StoredFile]) -> "Manifest":
        return cls(order=order, data_schema=schema, columns=schema.stored_columns, splits=splits, files=files)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, document: Any) -> Any:
        if not isinstance(document, dict) or document.keys() & {"schema", "data_schema"}:
            return document
        try:
            return from_v1(document)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"it describes no data: {error}") from None


def write_array(location: Location, array: NDArray[Any], dtype: str = "float32") -> StoredFile:
    buffer = io.BytesIO()
    np.save(buffer, array.astype(dtype))
    location.write(buffer.getvalue())
    return StoredFile.of(location.name, buffer.getvalue())


def trained_schema(run_folder: Location) -> Schema:
    manifest = read_record(run_folder / DATA_PROFILE, Manifest)
    if manifest is None:
        raise TrainshedError(f"{run_folder / DATA_PROFILE} is missing. Run the recipe again with the same run id.")
    return manifest.data_schema


def vocabulary_in(listing: bytes) -> list[str]:
    return listing.decode().split("\n")[:-1]


def prepared_folder(store: Location, fingerprint: str) -> Location:
    return store / "prepared" / fingerprint


@dataclass(frozen=True)
class Prepared:
    """A folder of prepared data, with its manifest."""

    folder: Location
    manifest: Manifest

    @classmethod
    def find(cls, folder: Location) -> "Prepared | None":
        """Returns the prepared data in `folder`, or None unless its manifest and every listed file are complete."""
        try:
            manifest = read_record(folder / MANIFEST, Manifest)
        except Damaged:
            return None
        if manifest is None:
            return None
        sizes = {folder.relative(file): file.size for file in folder.walk()}
        listed = [*manifest.files, *(shard for split in manifest.splits.values() for shard in split.shards)]
        return cls(folder, manifest) if all(sizes.get(file.name) == file.size for file in listed) else None

    @classmethod
    def open(cls, folder: Location) -> "Prepared":
        if prepared := cls.find(folder):
            return prepared
        raise TrainshedError(f"The prepared data at {folder} is incomplete. Run again, and it is rebuilt.")

    @property
    def schema(self) -> Schema:
        return self.manifest.data_schema

    def discard(self, damage: str) -> TrainshedError:
        """Deletes the manifest, so that no later run trusts this data, and returns the error to raise."""
        (self.folder / MANIFEST).delete()
        return TrainshedError(f"{damage}. Run again with the same run id: the prepared data is rebuilt.")

    def read(self, name: str) -> bytes:
        data = (self.folder / name).read()
        if StoredFile.of(name, data) not in self.manifest.files:
            raise self.discard(f"{self.folder / name} does not match its checksum")
        return data

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        return tuple(vocabulary_in(self.read(VOCABULARY)))

    def _array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(self.read(name)), allow_pickle=False))

    @cached_property
    def mean(self) -> NDArray[Any]:
        """The mean of each pixel or feature over the training split."""
        return self._array(MEAN)

    @cached_property
    def std(self) -> NDArray[Any]:
        """The standard deviation of each table feature over the training split; 1 for constant or one-hot ones."""
        return self._array(STD)
