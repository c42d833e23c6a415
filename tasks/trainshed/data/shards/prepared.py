"""Describes and opens prepared data, which is stored at `<store>/prepared/<fingerprint>/`."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import TrainshedError
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import MANIFEST, Damaged, Record, StoredFile, Versioned, read_record

VOCABULARY = "vocab.txt"
MEAN = "mean.npy"
STD = "deviation.npy"
DATA_PROFILE = "data.json"
"""A run's own copy of the manifest, which outlives the prepared data."""
PREPARED_NAMES = r"manifest\.json|vocab\.txt|(mean|deviation)\.npy|(train|validation|test)-\d{5,}\.arrow"
"""The files that prepared data consists of."""


class Shard(StoredFile):
    """The manifest's entry for one Arrow file of prepared records."""

    rows: int
    tokens: int = 0


class Split(Record):
    """The shards and statistics of one split: train, validation or test."""

    shards: list[Shard]
    class_counts: dict[int, int] | None = None
    unknown_tokens: int | None = None

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def tokens(self) -> int:
        return sum(shard.tokens for shard in self.shards)


class Field(Record):
    """A table's column: `width` numbers, or text that becomes one feature for each category."""

    name: str
    width: int = 1
    categories: tuple[str, ...] | None = None

    @property
    def feature_names(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        return [self.name] if self.width == 1 else [f"{self.name}[{index}]" for index in range(self.width)]


class Manifest(Versioned):
    """Describes prepared data: its columns, splits, classes and other files."""

    format: int = 1
    order: str
    columns: dict[str, Column]
    splits: dict[str, Split]
    num_classes: int
    class_names: tuple[str, ...] | None = None
    color: str | None = None
    fields: tuple[Field, ...] = ()
    files: list[StoredFile]
    """The vocabulary, or the mean and a table's standard deviation."""

    @property
    def input_name(self) -> str:
        return next(name for name in self.columns if name not in ("SampleID", "label"))

    @property
    def is_text(self) -> bool:
        return "tokens" in self.columns


def write_array(location: Location, array: NDArray[Any]) -> StoredFile:
    buffer = io.BytesIO()
    np.save(buffer, array.astype(np.float32))
    location.write(buffer.getvalue())
    return StoredFile.of(location.name, buffer.getvalue())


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

    def discard(self, damage: str) -> TrainshedError:
        """Deletes the manifest, so that no later run trusts this data, and returns the error to raise."""
        (self.folder / MANIFEST).delete()
        return TrainshedError(f"{damage}. Run again with the same run id: the prepared data is rebuilt.")

    def _read(self, name: str) -> bytes:
        data = (self.folder / name).read()
        if StoredFile.of(name, data) not in self.manifest.files:
            raise self.discard(f"{self.folder / name} does not match its checksum")
        return data

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        return tuple(self._read(VOCABULARY).decode().split("\n")[:-1])

    def _array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(self._read(name)), allow_pickle=False))

    @cached_property
    def mean(self) -> NDArray[Any]:
        """The mean of each pixel or feature over the training split."""
        return self._array(MEAN)

    @cached_property
    def std(self) -> NDArray[Any]:
        """The standard deviation of each table feature over the training split; 1 for constant or one-hot ones."""
        return self._array(STD)
