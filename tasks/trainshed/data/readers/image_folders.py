"""Reads image files that lie in a folder for each class, loose or in a tar archive, or that a label list names."""

import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainshed.data.files.archives import is_tar, open_input, tar_members
from trainshed.data.files.discovery import NOTE_ENDINGS, InputFile
from trainshed.data.readers.image_decoding import BadRecord, Picture, decode_image
from trainshed.errors import InputError

_FILES_IN_A_PIECE = 2000
_MAX_FILE_BYTES = 2**29


@dataclass(frozen=True)
class ImageFiles:
    """A piece that reads a group of image files, or one tar archive of them."""

    files: Sequence[InputFile]

    @property
    def file(self) -> InputFile:
        return self.files[0]

    def pictures(self, scratch: Path) -> Iterator[Picture]:
        for file in self.files:
            with open_input(file) as stream:
                if not is_tar(file):
                    name, label = file.listed or _name_and_folder(file.uri, file.uri)
                    yield _picture(name, label, stream, file.uri)
                    continue
                for name, member in tar_members(file, stream):
                    origin = f"{file.uri}, member {name}"
                    if not name.lower().endswith(NOTE_ENDINGS):
                        yield _picture(*_name_and_folder(name, origin), member, origin)


def _name_and_folder(path: str, origin: str) -> tuple[str, str]:
    # macOS decomposes accents in file names, which would make two classes of one.
    folder, name = posixpath.split(unicodedata.normalize("NFC", path.encode(errors="replace").decode()))
    if not folder:
        raise InputError(f"{origin} lies in no folder. Put each image into a folder named after its class.")
    return f"{posixpath.basename(folder)}/{name}", folder


def _picture(name: str, label: int | str, stream: IO[bytes], origin: str) -> Picture:
    try:
        file = stream.read(_MAX_FILE_BYTES)
        return Picture(name, decode_image(file), label, origin, file)
    except BadRecord as error:
        raise InputError(f"{origin} {error}.") from None


def image_pieces(files: Sequence[InputFile], piece_bytes: int) -> list[ImageFiles]:
    groups: list[list[InputFile]] = []
    size = 0
    for file in files:
        last = groups[-1] if groups else None
        alone = last is None or is_tar(file) or is_tar(last[0]) or file.source != last[0].source
        if alone or size >= piece_bytes or len(groups[-1]) >= _FILES_IN_A_PIECE:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    return [ImageFiles(group) for group in groups]
