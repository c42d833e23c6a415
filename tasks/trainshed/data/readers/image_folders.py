"""Reads image files that lie in a folder for each class, loose or in a tar archive, or that a label list names."""

import posixpath
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from trainshed.data.files.archives import is_tar, open_input, tar_members
from trainshed.data.files.discovery import NOTE_ENDINGS, InputFile
from trainshed.data.readers.image_records import Row, image_tables
from trainshed.data.readers.rows import ReadOptions, RowPiece, grouped
from trainshed.errors import InputError

_FILES_IN_A_PIECE = 2000
_MAX_FILE_BYTES = 2**29


@dataclass(frozen=True)
class ImageFiles(RowPiece):
    """A piece that reads a group of image files, or one tar archive of them. `file` is the first."""

    files: Sequence[InputFile]

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        rows = self._members(reading.labelled) if is_tar(self.file) else map(_loose, self.files)
        return image_tables(map(_with_content, rows), reading.piece_bytes)

    def _members(self, labelled: bool) -> Iterator[Row]:
        folders: dict[str, str] = {}
        with open_input(self.file) as stream:
            for path, member in tar_members(self.file, stream):
                if not path.lower().endswith(NOTE_ENDINGS):
                    where = f"{self.file.uri}, member {path}"
                    folder, name = _folder_and_name(path, where)
                    folders.setdefault(folder, where)
                    yield name, member.read(_MAX_FILE_BYTES), posixpath.basename(folder), where
        if labelled:
            _check_folders(self.file.uri, folders)


def _loose(file: InputFile) -> Row:
    folder, name = _folder_and_name(file.uri, file.uri)
    name, label = file.listed or (name, posixpath.basename(folder))
    with open_input(file) as stream:
        return name, stream.read(_MAX_FILE_BYTES), label, file.uri


def _with_content(row: Row) -> Row:
    """Refuses an empty file, which would pass for a missing image."""
    if not row[1]:
        raise InputError(f"{row[3]} is not an image. Replace or remove it.")
    return row


def _folder_and_name(path: str, where: str) -> tuple[str, str]:
    # macOS decomposes accents in file names, which would make two classes of one.
    folder, name = posixpath.split(unicodedata.normalize("NFC", path.encode(errors="replace").decode()))
    if not folder:
        raise InputError(f"{where} lies in no folder. Put each image into a folder named after its class.")
    return folder, f"{posixpath.basename(folder)}/{name}"


def _check_folders(source: str, folders: Mapping[str, str]) -> None:
    """Refuses the layouts that would be misread: train/ and test/ together, and images above the class folders.

    `folders` has one image of each folder.
    """
    seen: dict[str, str] = {}
    for folder in folders:
        if (other := seen.setdefault(posixpath.basename(folder), folder)) != folder and "*" not in source:
            raise InputError(
                f"{source} has one class in two folders, {other} and {folder}. Name the folder that holds the "
                "class folders (in an archive, add '#members=FOLDER/*'), or use a glob if both are meant."
            )
        if stray := folders.get(posixpath.dirname(folder)):
            raise InputError(f"{stray} lies beside the class folders. Move it into the folder of its class.")
    by_parent = {posixpath.dirname(folder): folder for folder in folders}
    if len(by_parent) > 1 and "*" not in source:
        one, other = sorted(by_parent.values())[:2]
        raise InputError(
            f"{source} leaves open whether its {len(folders)} innermost folders are the classes, such as {one} and "
            f"{other}. If so, name them with a glob, as in FOLDER/*/*/*. If not, move the images up into their classes."
        )


def image_pieces(files: Sequence[InputFile], reading: ReadOptions) -> list[RowPiece]:
    """Groups a split's files. Unlike other formats, this has many files in one piece."""
    pieces: list[RowPiece] = []
    for (source, archive), group in groupby(files, lambda file: (file.source, is_tar(file) and file.uri)):
        some = list(group)
        if reading.labelled and not archive and not some[0].listed:
            _check_folders(source, {_folder_and_name(file.uri, file.uri)[0]: file.uri for file in reversed(some)})
        sizes = [max(file.size, reading.piece_bytes // _FILES_IN_A_PIECE) for file in some]
        for numbers, size in grouped(sizes, reading.piece_bytes):
            pieces.append(ImageFiles(some[numbers.start], size, some[numbers.start : numbers.stop]))
    return pieces
