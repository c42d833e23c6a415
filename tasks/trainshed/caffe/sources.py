"""Finds the data that a net's data layer names, after the user's redirections."""

import re
from collections.abc import Mapping
from typing import Any

from trainshed.caffe.formats.prototxt import read_text
from trainshed.caffe.graph.data_layer import DataLayer
from trainshed.caffe.graph.solver import places
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.label_lists import first_name, is_label_list
from trainshed.errors import InputError
from trainshed.store import Location

_SOURCE_CLASSES = ("LMDB", "ImageDataFrame", "SeqImageDataSource", "DataFrameSource")
_COLUMN = re.compile(r"`?(\w+)`?(?:\s+(?:as\s+)?`?(\w+)`?)?", re.IGNORECASE)
_ROLES = ("id", "label", "data", "channels", "height", "width", "encoded")


def _plain(path: str) -> str:
    return re.sub(r"^file:(//)?", "", path).rstrip("/")


class Redirections:
    """Rewrites the paths in a solver and its nets as `--source OLD=NEW` asks.

    OLD is a path as written, or a folder at the start of one. The longest match wins.
    """

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._new_by_old = {_plain(old): new for old, new in sources.items()}
        self._written: dict[str, None] = {}
        self._used: set[str] = set()

    def __call__(self, written: str) -> str:
        self._written[written] = None
        for old in sorted(self._new_by_old, key=len, reverse=True):
            if f"{_plain(written)}/".startswith(f"{old}/"):
                self._used.add(old)
                return Location.parse(self._new_by_old[old]).uri + _plain(written)[len(old) :]
        return written

    def check_all_used(self) -> None:
        if (old := min(self._new_by_old.keys() - self._used, default=None)) is not None:
            raise InputError(f"--source {old}=... matches no path. The files name these: {', '.join(self._written)}")


def _candidates(written: str, solver: Location, redirect: Redirections) -> list[Location]:
    redirected = redirect(written)
    return places(written, solver) if redirected == written else [Location(redirected)]


def _exists_here(location: Location) -> bool:
    return location.local_path is not None and location.local_path.exists()


def data_source(data: DataLayer, solver: Location, redirect: Redirections) -> str | list[str] | None:
    """Returns the value for a recipe's `data.train` or `data.test`. The plan stage checks that it exists."""
    if data.source_class and data.source_class.rsplit(".", 1)[-1] not in _SOURCE_CLASSES:
        known = ", ".join(_SOURCE_CLASSES)
        raise data.layer.error(f"has the source_class {data.source_class}. Use one of {known}.", "source_class")
    if data.source is None:
        return None
    candidates = _candidates(data.source, solver, redirect)
    source = next(filter(_exists_here, candidates), candidates[0])
    if data.kind == "HDF5Data":
        return _listed_files(data, source, solver, redirect)
    if data.kind != "ImageData":
        return source.uri
    roots = _candidates(data.root_folder or ".", solver, redirect) + ([] if data.root_folder else [source.parent])
    listing = InputFile(source.uri, source.uri, 0, "")
    name = first_name(listing) if source.local_path and source.is_file() and is_label_list(listing) else None
    return f"{source}#root={next((root for root in roots if name and _exists_here(root / name)), roots[0])}"


def _listed_files(data: DataLayer, listing: Location, solver: Location, redirect: Redirections) -> list[str]:
    if not listing.is_file():
        raise data.layer.error(f"needs {listing}. Correct the path, or give --source {data.source}=NEW.", "source")
    names = [line.strip() for line in read_text(listing).splitlines() if line.strip()]
    if not names:
        raise InputError(f"{listing} is empty. List an HDF5 file on each line.")
    found = [[*_candidates(name, solver, redirect), listing.parent / name.rsplit("/", 1)[-1]] for name in names]
    return [next((each for each in some if each.is_file()), some[0]).uri for some in found]


def table_settings(data: DataLayer) -> dict[str, Any]:
    columns = {}
    for expression in data.columns:
        if not (match := _COLUMN.fullmatch(expression.strip())):
            text = f"selects '{expression}'. Only 'column' and 'column as name' are supported: compute it beforehand."
            raise data.layer.error(text, "dataframe_column_select")
        if (role := (match[2] or match[1]).lower()) in _ROLES:
            columns[role] = match[1]
    declared = data.shapes[0] if data.kind == "MemoryData" else None
    return {"columns": columns, "raw_shape": declared and (*declared[1:], declared[0])}
