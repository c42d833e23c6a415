"""The keys of all rows that a model has trained on, also through the models that it started from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainshed.data.shards.prepared import DATA_PROFILE, KeySet, Manifest
from trainshed.store import Location
from trainshed.store.records import StoredFile, read_record

Keys = NDArray[np.uint64]
Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
KEYS_AT_ONCE = 2**24


@dataclass(frozen=True)
class TrainedRows:
    """Sets of keys, with the folder that holds their files. Each set hashes other columns."""

    folder: Location
    sets: Sequence[KeySet] = ()
    is_whole: bool = True
    """False if the model has trained on rows of this kind that no set holds."""

    @classmethod
    def of_run(cls, folder: Location) -> Self:
        """Opens those of a run or of a version. One that has none is not whole."""
        manifest = read_record(folder / DATA_PROFILE, Manifest)
        sets = manifest.trained_rows if manifest else []
        if not (manifest and sets and all((folder / file.name).is_file() for each in sets for file in each.files)):
            return cls(folder, (), False)
        return cls(folder, sets, not manifest.has_unknown_rows)

    def only(self, can_hash: Callable[[Mapping[str, str]], bool]) -> "TrainedRows":
        """Returns the sets that the rows at hand can be looked up in."""
        sets = [each for each in self.sets if can_hash(each.hashed)]
        return TrainedRows(self.folder, sets, self.is_whole and len(sets) == len(self.sets))

    def keys(self, each: KeySet) -> Iterator[Keys]:
        return (np.frombuffer((self.folder / file.name).read(), np.uint64) for file in each.files)

    def holds(self, each: KeySet, wanted: Keys) -> NDArray[np.bool_]:
        found, order = np.zeros(len(wanted), bool), np.argsort(wanted)
        for keys in filter(len, self.keys(each)) if len(wanted) else ():
            # A search for sorted numbers stays in the cache.
            found[order] |= keys[np.searchsorted(keys, wanted[order]) % len(keys)] == wanted[order]
        return found


def write_key_set(
    run: Map, stem: Location, hashed: Mapping[str, str], keys: Callable[[], Iterator[Keys]], most: int
) -> KeySet:
    """Writes up to `most` keys, sorted and each once, as files that a task can hold."""
    count = most // KEYS_AT_ONCE + 1

    def write(number: int) -> StoredFile:
        own = [some[some % np.uint64(count) == number] for some in keys()]
        content = np.unique(np.concatenate([np.zeros(0, np.uint64), *own])).tobytes()
        (file := Location(f"{stem}-{number:05d}.keys")).write(content)
        return StoredFile.of(file.name, content)

    return KeySet(hashed=dict(hashed), files=run(write, range(count)))
