"""Describes and opens prepared data, which is stored at `<store>/prepared/<fingerprint>/`."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from trainshed.config.recipe import Recipe
from trainshed.data.shards.packing import Packer
from trainshed.data.shards.schema import FEATURES, VOCABULARY, Schema
from trainshed.data.shards.upgrades import current_manifest, first_scalings
from trainshed.errors import TrainshedError
from trainshed.runs.run import Run
from trainshed.runs.serving import serving_of
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import MANIFEST, Damaged, Record, StoredFile, Versioned, read_record

MEAN = "mean.npy"
EXAMPLES = "examples.arrow"
"""Some rows as their file has them, beside their encoded columns, with which the served forms are checked."""
DATA_PROFILE = "data.json"
"""A run's own copy of the manifest, which outlives the prepared data."""
GIVEN_TEST = "given"
PREPARED_NAMES = (
    r"manifest\.json|vocab\.txt|input\d+\.json|label\.(json|npz)|(mean|deviation)\.npy|"
    r"trained\d+-\d{5,}\.keys|"
    rf"(examples|(train|validation|test|{GIVEN_TEST})-\d{{5,}})\.arrow"
)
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
    """By the input's key, how many of its values are not missing."""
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


class KeySet(Record):
    """Sorted 64-bit hashes of rows."""

    hashed: dict[str, str]
    """The columns that went into each, with how their cells were read."""
    files: list[StoredFile]


class Manifest(Versioned):
    """Describes prepared data: its schema, its splits and its other files."""

    format: int = 3
    order: str
    data_schema: Schema = Field(alias="schema")
    columns: dict[str, Column]
    """What a shard holds, beside `SampleID`."""
    splits: dict[str, Split]
    files: list[StoredFile]
    """Vocabularies, the mean image and the examples."""
    warnings: list[str] = Field(default_factory=list)
    """What was doubtful as the data was read. Every run that uses it repeats them."""
    seen: dict[str, int] = Field(default_factory=dict)
    """By scored split, how many rows were left out of it because training has seen them."""
    given_test: Split | None = None
    """If that is so of some test rows, all of them, for their features."""
    trained_rows: list[KeySet] = Field(default_factory=list)
    """The training rows, and those of the models that the run starts from. The run keeps a copy."""
    has_unknown_rows: bool = False
    """Whether one of those models has trained on rows that cannot be told from the held-out ones."""

    @property
    def key_files(self) -> list[StoredFile]:
        return [file for each in self.trained_rows for file in each.files]

    @classmethod
    def of(cls, order: str, schema: Schema, splits: dict[str, Split], files: list[StoredFile]) -> "Manifest":
        return cls(order=order, data_schema=schema, columns=schema.stored_columns, splits=splits, files=files)

    _door = model_validator(mode="before")(current_manifest)


def write_array(location: Location, array: NDArray[Any]) -> StoredFile:
    buffer = io.BytesIO()
    np.save(buffer, array.astype(np.float32))
    location.write(buffer.getvalue())
    return StoredFile.of(location.name, buffer.getvalue())


def trained_schema(run: Run) -> Schema:
    """Returns the schema of a run that has a model."""
    manifest = read_record(run.folder / DATA_PROFILE, Manifest)
    if manifest is None:
        raise TrainshedError(f"{run.folder / DATA_PROFILE} is missing. Run the recipe again with the same run id.")
    return manifest.data_schema.for_model(serving_of(run).recipe)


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
        splits = filter(None, [*manifest.splits.values(), manifest.given_test])
        listed = [*manifest.files, *manifest.key_files, *(shard for split in splits for shard in split.shards)]
        if any(sizes.get(file.name) != file.size for file in listed):
            return None
        return cls(folder, manifest)._with_scalings() if FEATURES in manifest.columns else cls(folder, manifest)

    def _with_scalings(self) -> "Prepared":
        """Completes the schema of a table of format 1, whose shards hold the one vector `features`."""
        inputs = self.schema.inputs
        widths = {e.key: len(e.fitted["values"]) if e.column.size else e.column.shape[0] or 0 for e in inputs}
        found = first_scalings(widths, self.mean, self._array("deviation.npy"))
        filled = [each if each.column.size else each.model_copy(update={"fitted": found[each.key]}) for each in inputs]
        return self._with(self.schema.model_copy(update={"inputs": tuple(filled)}))

    def _with(self, schema: Schema) -> "Prepared":
        return Prepared(self.folder, self.manifest.model_copy(update={"data_schema": schema}))

    def for_model(self, recipe: Recipe) -> "Prepared":
        """Returns the data with its schema as the recipe's model meets it."""
        return self._with(self.schema.for_model(recipe))

    def with_given_test(self) -> "Prepared":
        """Returns the data with all test rows, also those that do not count in a score."""
        splits = self.manifest.splits | ({"test": self.manifest.given_test} if self.manifest.given_test else {})
        return Prepared(self.folder, self.manifest.model_copy(update={"splits": splits}))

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
        """The mean of each pixel over the training split."""
        return self._array(MEAN)

    @cached_property
    def packer(self) -> Packer:
        return Packer(self.schema, self.read)
