"""Opens a split's shards on demand, with bounds on what lies on the local disk and on what is mapped."""

import tempfile
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import SAMPLE_ID
from trainshed.store import Location
from trainshed.store.records import Damaged, verify

# Mapped pages count as the process's memory, and YARN kills a container that has too much.
_MAPPED_BYTES = 64 * 2**20
_DOWNLOADS_AT_ONCE = 4

Columns = dict[str, Any]
"""NumPy arrays by name. A shard's ids and image files stay Arrow arrays, which cost nothing until they are wanted."""


class ShardCache:
    """A split's shards by number, fetched and verified on demand. The least recently used are evicted first."""

    def __init__(self, prepared: Prepared, split: str, scratch: Path, limit_bytes: int) -> None:
        self._prepared, self._limit_bytes = prepared, limit_bytes
        self.shards = prepared.manifest.splits[split].shards
        self.is_remote = prepared.folder.local_path is None
        self._folder = Path(tempfile.mkdtemp(dir=scratch)) if self.is_remote else scratch
        self._fetcher = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "fetcher")
        self._files: OrderedDict[int, Future[Path]] = OrderedDict()
        self._mapped: OrderedDict[int, Columns] = OrderedDict()

    def _size(self, numbers: Iterable[int]) -> int:
        return sum(self.shards[number].size for number in numbers)

    def expect(self, numbers: Iterable[int]) -> None:
        """Starts to fetch shards that will soon be read, in this order, as many as the cache holds together."""
        room = self._limit_bytes
        for number in dict.fromkeys(numbers):
            if (room := room - self.shards[number].size) < 0:
                break
            self._file(number)

    def __getitem__(self, number: int) -> Columns:
        if number not in self._mapped:
            while self._mapped and self._size([*self._mapped, number]) > _MAPPED_BYTES:
                self._mapped.popitem(last=False)
            self._mapped[number] = self._map(self._file(number).result())
        self._mapped.move_to_end(number)
        return self._mapped[number]

    def _file(self, number: int) -> Future[Path]:
        if number not in self._files:
            while self.is_remote and self._files and self._size([*self._files, number]) > self._limit_bytes:
                oldest, file = self._files.popitem(last=False)
                self._mapped.pop(oldest, None)
                file.result().unlink()
            self._files[number] = self._fetcher.submit(self._fetch, number)
        self._files.move_to_end(number)
        return self._files[number]

    def _fetch(self, number: int) -> Path:
        stored = self._prepared.folder / self.shards[number].name
        try:
            local = stored.local_copy(self._folder)
            verify(Location(str(local)), self.shards[number])
        except (Damaged, FileNotFoundError):
            raise self._prepared.discard(f"{stored} is missing or does not match its checksum") from None
        return local

    def _map(self, path: Path) -> Columns:
        table, as_arrow = read_table(Location(str(path))), (SAMPLE_ID, *self._prepared.schema.encoded_keys)
        return {
            name: column_array(table, name, tuple(size for size in column.shape if size is not None))
            for name, column in self._prepared.manifest.columns.items()
            if name not in as_arrow
        } | {name: table[name] for name in as_arrow}
