"""Hashes a table's rows by their cells, so that a row is known again in any file, order and format."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from farmhash import Fingerprint64

from trainshed.config.data import SplitBy
from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.lookup import hashes
from trainshed.data.columns.values import (
    as_floats,
    decoded,
    is_bytes,
    is_list,
    is_text,
    lengths_of,
    refuse_any,
    value_type,
)
from trainshed.data.shards.permutation import mix
from trainshed.data.shards.schema import NUMBERED, Spelling
from trainshed.data.splitting.sides import Hashed, RowKeys
from trainshed.data.splitting.trained_rows import Keys
from trainshed.data.tables.cells import read_column, row_ids
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.roles import Roles, TypedColumn
from trainshed.data.tables.workspace import Workspace
from trainshed.store import Location

_AS_TEXT = "text"
_READS_AT_ONCE = 8
_SAMPLED_PARTS = 4
_FEW_VALUES = 100


def _of_bytes(values: pa.Array) -> Keys:
    values = values.cast(pa.large_binary())
    ends = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset).tolist()
    data = memoryview(values.buffers()[2] or b"")
    return np.fromiter((Fingerprint64(data[start:end]) for start, end in pairwise(ends)), np.uint64, len(values))


def _of_cells(values: pa.Array, spelling: Spelling, as_text: bool) -> Keys:
    """Hashes cells of any type. An empty one gives 0."""
    kind = value_type(values)
    if is_list(kind):
        lengths = lengths_of(values)
        ends = np.cumsum(lengths)
        items = mix(
            _of_cells(values.flatten(), spelling, False), np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
        )
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(items)])
        return np.asarray(sums[ends] - sums[ends - lengths])
    if pa.types.is_struct(kind):
        found = mix(*(_of_cells(each, spelling, False) for each in values.flatten()))
    elif pa.types.is_nested(kind):
        found = hashes(list(map(repr, values.to_pylist())))
    elif is_bytes(kind):
        found = _of_bytes(decoded(values))
    elif as_text or is_text(kind):
        texts = clean_texts(values, spelling)
        return texts.spread(hashes(texts.texts))
    else:
        numbers = as_floats(values)
        # Adding 0 makes -0.0 plain.
        return np.where(np.isnan(numbers), np.uint64(0), mix((numbers + 0.0).view(np.uint64)))
    return np.where(np.asarray(values.is_valid()), found, np.uint64(0))


def _of_file(path: str | None) -> int:
    """Hashes an image by its bytes. The encoder names a path that is wrong."""
    try:
        return int(Fingerprint64(Location(path).read())) if path else 0
    except (FileNotFoundError, IsADirectoryError):
        return int(Fingerprint64(path))


def _way(column: TypedColumn) -> str:
    return column.type.reads or _AS_TEXT


def _newest_first(times: np.ndarray) -> Keys:
    bits = times.view(np.uint64)
    return np.asarray(np.where(times < 0, bits, ~(bits | np.uint64(2**63))))


def _occurrences(keys: Keys) -> np.ndarray:
    order = np.argsort(keys, kind="stable")
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbers


@dataclass(frozen=True)
class RowHasher:
    """The `KeysOf` a table."""

    roles: Roles
    scratch: Callable[[], Path]
    split_by: SplitBy
    id: str | None
    """The column that decides a row's side. An image set's own ids may be mere positions."""

    def column(self, part: TablePart, table: pa.Table, name: str, way: str) -> Keys:
        if way == _AS_TEXT:
            return _of_cells(part.column(table, name), Spelling(), True)
        column = next(each for each in self.roles.columns if each.name == name)
        with part.blaming(table, name):
            values = read_column(part, table, column)
        if way == "paths" and is_text(values.type):
            with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
                return np.fromiter(pool.map(_of_file, values.to_pylist()), np.uint64, len(values))
        return _of_cells(values, column.spelling, False)

    def can_hash(self, hashed: Hashed, part: TablePart) -> bool:
        ways = {each.name: _way(each) for each in self.roles.columns} | {NUMBERED: NUMBERED}
        return all(ways.get(name) == way or (way == _AS_TEXT and part.has(name)) for name, way in hashed.items())

    def _keys(self, part: TablePart, table: pa.Table, hashed: Hashed) -> Keys:
        total = np.zeros(len(table), np.uint64)
        for name in hashed.keys() - {NUMBERED}:
            cells = self.column(part, table, name, hashed[name])
            # As a sum, it is the same in any order of the columns, and beside a new one that is empty here.
            total += np.where(cells == 0, cells, mix(cells, Fingerprint64(name.casefold())))
        if NUMBERED not in hashed:
            return mix(total)
        has_names = self.id in hashed or self.split_by.column in hashed
        return mix(
            total, _occurrences(total), *([] if has_names else [Fingerprint64(part.origin.place), part.first_row])
        )

    def _ranks(self, part: TablePart, table: pa.Table) -> Keys | None:
        """Returns the ranks that `data.split_by` gives. A file that is only scored need not have its column."""
        if not ((name := self.split_by.column) and part.has(name)):
            return None
        if self.roles.time is None:
            return mix(_of_cells(part.column(table, name), Spelling(), True))
        with part.blaming(table, name):
            times = as_floats(read_column(part, table, self.roles.time))
            refuse_any(np.isnan(times), "is empty, so data.split_by cannot tell how new the row is. Fill it in")
        return _newest_first(times + 0.0)

    def __call__(self, part: TablePart, hashed: Sequence[Hashed]) -> RowKeys:
        table = part.whole(part.table(), self.scratch())
        keys = [self._keys(part, table, each) for each in hashed]
        content = keys[0] if keys else mix(part.numbers)
        if (ranks := self._ranks(part, table)) is not None:
            return RowKeys(ranks, ranks, keys)
        return RowKeys(mix(hashes(row_ids(part, table, self.id))) if self.id else content, content, keys)

    def own(self, work: Workspace, parts: Sequence[TablePart]) -> Hashed:
        """Says what a row of this table is known by: its inputs or, where those repeat by chance, all that it has."""
        inputs = {each.name: _way(each) for each in self.roles.inputs}
        inputs |= {each.name: _way(each) for each in self.roles.labels if each.type.identifies_row}
        if "paths" in inputs.values() or not self._repeats_are_natural(work, parts, inputs):
            return inputs
        names = dict.fromkeys(filter(None, [self.id, self.split_by.column]), _AS_TEXT)
        return names | inputs | {each.name: _way(each) for each in self.roles.labels} | {NUMBERED: NUMBERED}

    def _repeats_are_natural(self, work: Workspace, parts: Sequence[TablePart], inputs: Hashed) -> bool:
        """Whether each column has few values, and a row would have a twin even if the columns were independent."""
        rows = sum(part.rows for part in parts)

        def chance_of_a_match(part: TablePart) -> float:
            table, chance = part.table(), 1.0
            for name, way in inputs.items():
                counts = np.unique(self.column(part, table, name, way), return_counts=True)[1].astype(float)
                chance *= counts @ (counts - 1) / max(1, part.rows * (part.rows - 1))
                if len(counts) > max(_FEW_VALUES, rows / _FEW_VALUES) or chance * rows < 1:
                    return 0.0
            return chance

        largest = sorted(parts, key=lambda part: -part.rows)[:_SAMPLED_PARTS]
        return bool(chance_of_a_match(largest[0]) and all(work.map(chance_of_a_match, largest[1:])))
