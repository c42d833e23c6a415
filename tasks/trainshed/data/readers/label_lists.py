"""Reads Caffe's label lists: a line for each image, with its file name and its class number."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from trainshed.data.files.archives import is_tar, open_input
from trainshed.data.files.discovery import IMAGE_ENDINGS, InputFile
from trainshed.data.readers.text import TextPiece
from trainshed.errors import InputError
from trainshed.store import Location, absolute_uri

_LINE = re.compile(r"(.*\S)\s+(-?\d{1,9})")
_IMAGE_LINE = re.compile(
    rf"[^\r\n]*({'|'.join(map(re.escape, IMAGE_ENDINGS))})[ \t]+-?\d+[ \t]*([\r\n]|$)".encode(), re.I
)


def is_label_list(file: InputFile) -> bool:
    if is_tar(file) or file.location.scheme in ("https", "bundled"):
        return False
    with open_input(file) as stream:
        # Without its NUL bytes, UTF-16 looks enough like UTF-8 for this.
        head = stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return _IMAGE_LINE.match(head) is not None


def _entries(listing: InputFile) -> Iterator[tuple[int, str, int]]:
    lines = (line for block in TextPiece(listing).blocks() for line in block.splitlines())
    for number, raw in enumerate(lines, start=1):
        if line := raw.decode().strip():
            if not (match := _LINE.fullmatch(line)):
                raise InputError(f"{listing.uri}, line {number}: {line[:80]!r} is not 'file label'. Correct it.")
            yield number, match[1], int(match[2])


def first_name(listing: InputFile) -> str | None:
    return next((name for _, name, _ in islice(_entries(listing), 1)), None)


def _below(folder: Location, name: str) -> str:
    return absolute_uri(name if name.startswith("/") or "://" in name else str(folder / name.removeprefix("./")))


def listed_images(listing: InputFile) -> list[InputFile]:
    """Returns the image files that a label list names, each with its label.

    Names are relative to the list's own folder, unless its address ends in `#root=FOLDER`.
    """
    root = Location(_below(listing.location.parent, listing.root)) if listing.root else listing.location.parent
    # One listing of a remote folder is far quicker than asking for each file.
    known = {} if root.local_path else {file.uri: file for file in root.walk()}
    images = []
    for number, name, label in _entries(listing):
        # The list's text is normalised to NFC, but macOS decomposes the accents in file names (NFD).
        uris = dict.fromkeys(_below(root, unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
        found = next(filter(None, (known.get(uri) or Location(uri).stat() for uri in uris)), None)
        if found is None:
            raise InputError(
                f"{listing.uri}, line {number}: {next(iter(uris))} does not exist. "
                f"Correct the line, or name the images' folder: {listing.name}#root=FOLDER"
            )
        images.append(
            replace(listing, uri=found.uri, size=found.size, version=found.version, sha256=None, listed=(name, label))
        )
    return images
