"""Reads label lists: a line for each image, with its file name and its class's number or name."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from trainshed.data.files.archives import is_tar, open_input
from trainshed.data.files.discovery import IMAGE_ENDINGS, InputFile
from trainshed.data.notes import taking_notes
from trainshed.data.readers.text import TextPiece
from trainshed.errors import InputError
from trainshed.store import Location, absolute_uri

_SAMPLED_LINES, _MOST_HEADER_LINES, _LONGEST_CLASS_WORDS = 50, 5, 4
_IMAGE = rf"(?i:{'|'.join(map(re.escape, IMAGE_ENDINGS))})"
_BETWEEN = r"(?:\s*[,;|]\s*|\s+)"
_NUMBER = r"-?\d{1,9}(?:\.0*)?"
_CLASS = r""""[^"]+"|'[^']+'|[^,;|\t]+?"""
_QUOTED_NAME = rf""""[^"]+{_IMAGE}"|'[^']+{_IMAGE}'"""
_CAFFES_LINE = re.compile(rf"(?P<name>[^\"'].*{_IMAGE})\s+(?P<label>-?\d{{1,9}})")
_LINES = (
    _CAFFES_LINE,
    *(
        re.compile(form.replace("NAME", rf"{_QUOTED_NAME}|[^{between}]+?{_IMAGE}").replace("CLASS", _CLASS) + "[,;]*")
        for between in ",;|\t"
        for form in (
            rf"(?P<name>NAME) *[{between}]\s*(?P<label>CLASS)",
            rf"(?P<label>CLASS) *[{between}]\s*(?P<name>NAME)",
        )
    ),
    re.compile(rf"(?P<name>{_QUOTED_NAME}|.+?{_IMAGE})\s+(?P<label>{_CLASS})"),
)
_ANY_FILE = re.compile(rf"(?P<name>[^#].*?){_BETWEEN}(?P<label>{_NUMBER})")
_LONGEST_LINE = 1000


class _Entry(NamedTuple):
    line: int
    name: str
    label: str


def _unquoted(cell: str) -> str:
    return cell[1:-1].strip() if cell[0] == cell[-1] in "\"'" and len(cell) > 2 else cell


def _entries(listing: InputFile) -> Iterator[_Entry]:
    """Passes over comments, empty rows, and a title or a header at the top."""
    lines = (line for block in TextPiece(listing).blocks() for line in block.splitlines())
    spare = _MOST_HEADER_LINES
    for number, raw in enumerate(lines, start=1):
        line = raw.decode().strip()
        if not line.strip(",;") or line == "#" or line.startswith(("# ", "##")):
            continue
        forms = () if len(line) > _LONGEST_LINE else _LINES if spare else (*_LINES, _ANY_FILE)
        if match := next(filter(None, (form.fullmatch(line) for form in forms)), None):
            spare = 0
            yield _Entry(number, _unquoted(match["name"]), _unquoted(match["label"]))
        elif line.startswith("#"):
            continue
        elif spare > 1 and not re.search(rf"{_IMAGE}\b", line):
            spare -= 1
        else:
            raise InputError(f"{listing.uri}, line {number}: {line[:80]!r} is not 'file label'. Correct it.")


def is_label_list(file: InputFile) -> bool:
    if is_tar(file) or file.location.scheme in ("https", "bundled"):
        return False
    with open_input(file) as stream:
        if not re.search(_IMAGE.encode(), stream.read(4096).replace(b"\0", b"")):
            return False
    labels: list[str] = []
    try:
        with taking_notes():
            labels.extend(entry.label for entry in islice(_entries(file), _SAMPLED_LINES))
    except InputError:
        # Prose may name an image too. Whoever reads a list in earnest reports what is wrong with it.
        if len(labels) < 3 and not any(label.isdecimal() for label in labels[:1]):
            return False
    # Long labels are captions.
    return bool(labels) and all(len(label.split()) <= _LONGEST_CLASS_WORDS for label in labels)


def labels_its_folder(file: InputFile) -> bool:
    """Whether a file that lies among images gives their classes, and not their sizes or what their folders tell."""
    if not is_label_list(file):
        return False
    top = next(filter(bytes.strip, TextPiece(file).blocks())).decode().lstrip().partition("\n")[0].strip()
    if _CAFFES_LINE.fullmatch(top):
        return True
    pairs = {(posixpath.dirname(entry.name), entry.label) for entry in _entries(file)}
    folders, labels = map(set, zip(*pairs, strict=True))
    if len(folders) == 1:
        return True
    is_named = re.search(r"(?i)label|class|categor|target", f"{file.name} {top}") is not None
    return is_named and not len(pairs) == len(folders) == len(labels)


def first_name(listing: InputFile) -> str | None:
    return next((entry.name for entry in _entries(listing)), None)


def _below(folder: Location, name: str) -> str:
    return absolute_uri(name if name.startswith("/") or "://" in name else str(folder / name.removeprefix("./")))


def listed_images(listing: InputFile) -> list[InputFile]:
    """Returns the image files that a label list names, each with its label.

    Names are relative to the list's own folder, unless its address ends in `#root=FOLDER`.
    """
    root = Location(_below(listing.location.parent, listing.root)) if listing.root else listing.location.parent
    # One listing of a remote folder is far quicker than asking for each file.
    known = {} if root.local_path else {file.uri: file for file in root.walk()}
    images, entries = [], list(_entries(listing))
    others = [entry for entry in entries if not re.fullmatch(_NUMBER, entry.label)]
    for number, _, label in others:
        is_stray = len(others) <= 2 and len(entries) - len(others) >= 10
        if is_stray or "/" in label or re.fullmatch(r"[-+\d.e ]+", label):
            raise InputError(
                f"{listing.uri}, line {number}: {label[:80]!r} is no class. Give all images a whole number, or a name "
                "without '/'. For other labels, write a table with a header, and set data.label."
            )
    firsts: dict[str, _Entry] = {}
    for entry in (entry for entry in entries if firsts.setdefault(entry.name, entry).label != entry.label):
        lines = f"lines {firsts[entry.name].line} and {entry.line}"
        raise InputError(
            f"{listing.uri}, {lines}: {entry.name} has two classes. Remove one line or, for several classes an image, "
            "write a table whose label has the type `classes`."
        )
    for number, name, label in entries:
        # The list's text is normalised to NFC, but macOS decomposes the accents in file names (NFD).
        spellings = [unicodedata.normalize(form, name) for form in ("NFC", "NFD")] + [name.replace("\\", "/")]
        uris = dict.fromkeys(_below(root, spelling) for spelling in spellings)
        found = next(filter(None, (known.get(uri) or Location(uri).stat() for uri in uris)), None)
        if found is None:
            raise InputError(
                f"{listing.uri}, line {number}: {next(iter(uris))} does not exist. "
                f"Correct the line, or name the images' folder: {listing.name}#root=FOLDER"
            )
        listed = name, label if others else int(float(label))
        images.append(
            replace(listing, uri=found.uri, size=found.size, version=found.version, sha256=None, listed=listed)
        )
    return images
