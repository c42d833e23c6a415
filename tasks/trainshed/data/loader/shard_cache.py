"""Opens a split's shards on demand, with bounds on what lies on the local disk and on what is mapped."""

from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from trainshed.data.loader.node_cache import NodeCache
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import SAMPLE_ID, SOURCE
from trainshed.errors import TrainshedError
from trainshed.store import Location
from trainshed.store.records import Damaged, verify
from trainshed.system.stopwatch import Stopwatch

# Mapped pages count as the process's memory, and YARN kills a container that has too much.
_MAPPED_BYTES = 64 * 2**20
_DOWNLOADS_AT_ONCE = 4

Columns = dict[str, Any]
"""NumPy arrays by name. A shard's ids and image files stay Arrow arrays, which cost nothing until they are wanted."""


class ShardCache:
    """A split's shards by number, fetched and verified on demand."""

    fetched = 0
    """How many shards this process has fetched. Its heartbeat counts each as progress."""
    waiting = Stopwatch()
    """Runs while this process needs a shard that is still being fetched or verified."""

    def __init__(self, prepared: Prepared, split: str, scratch: Path, limit_bytes: int | None) -> None:
        self._prepared, self.shards = prepared, prepared.manifest.splits[split].shards
        self._disk = NodeCache(scratch, limit_bytes) if prepared.folder.local_path is None else None
        self.is_remote = self._disk is not None
        self._fetcher = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "fetcher")
        self._files: dict[int, Future[Path]] = {}
        self._mapped: OrderedDict[int, Columns] = OrderedDict()

    def _size(self, numbers: Iterable[int]) -> int:
        return sum(self.shards[number].size for number in numbers)

    def expect(self, numbers: Iterable[int]) -> None:
        """Starts to fetch shards that will soon be read, in this order, as many as the disk holds together."""
        room = self._disk.limit_bytes if self._disk else 0
        for number in dict.fromkeys(numbers):
            if (room := room - self.shards[number].size) < 0:
                break
            self._file(number)

    def __getitem__(self, number: int) -> Columns:
        while number not in self._mapped:
            while self._mapped and self._size([*self._mapped, number]) > _MAPPED_BYTES:
                self._mapped.popitem(last=False)
            with self.waiting.running():
                path = self._file(number).result()
            try:
                self._mapped[number] = self._map(path)
            except (OSError, TrainshedError):
                if not self._was_evicted(path):
                    raise
        self._mapped.move_to_end(number)
        return self._mapped[number]

    def _was_evicted(self, path: Path) -> bool:
        return self._disk is not None and not self._disk.touch(path)

    def _file(self, number: int) -> Future[Path]:
        file = self._files.get(number)
        if file is None or (file.done() and self._was_evicted(file.result())):
            file = self._files[number] = self._fetcher.submit(self._fetch, number)
        return file

    def _fetch(self, number: int) -> Path:
        stored, local = self._prepared.folder / self.shards[number].name, None
        try:
            local = self._disk.fetch(stored, self.shards[number].size) if self._disk else Path(stored.uri)
            verify(Location(str(local)), self.shards[number])
        except (Damaged, FileNotFoundError):
            if local and self._was_evicted(local):
                return local
            if local and self._disk:
                local.unlink(missing_ok=True)
            raise self._prepared.discard(f"{stored} is missing or does not match its checksum") from None
        ShardCache.fetched += 1
        return local

    def _map(self, path: Path) -> Columns:
        table = read_table(Location(str(path)))
        as_arrow = (SAMPLE_ID, *self._prepared.schema.encoded_keys, *[SOURCE] * (SOURCE in table.column_names))
        return {
            name: column_array(table, name, tuple(size for size in column.shape if size is not None))
            for name, column in self._prepared.manifest.columns.items()
            if name not in as_arrow
        } | {name: table[name] for name in as_arrow}
