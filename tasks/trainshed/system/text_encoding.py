"""Turns text, however it was saved, into composed (NFC) text with plain newlines."""

import logging
import re
import unicodedata
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from trainshed.errors import InputError

_WINDOWS = "windows-1252"

log = logging.getLogger(__name__)


class NotText(Exception):
    """`line` counts from 0 within the bytes that were given."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Decoded(NamedTuple):
    text: str
    guessed: str | None
    """If it was taken for Windows-1252, as the bytes of most code pages can be, a sample by which to tell."""


def plain(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (nul := text.find("\0")) >= 0:
        raise NotText(text.count("\n", 0, nul), "holds a NUL byte, so it is binary, or UTF-16 with no byte-order mark")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def decoded(raw: bytes, encoding: str | None = None) -> Decoded:
    """Without an encoding, it goes by the byte-order mark, and else takes UTF-8 or, failing that, Windows-1252."""
    if encoding or not raw:
        try:
            return Decoded(plain(raw.decode(encoding or "utf-8")), None)
        except UnicodeDecodeError as error:
            raise NotText(len(re.findall(rb"\r\n?|\n", raw[: error.start])), f"is not {encoding}") from None
    found = UnicodeDammit(raw, user_encodings=["utf-8", _WINDOWS])
    text = plain(found.unicode_markup or "")
    foreign = None if text.isascii() else re.search(r"[^\x00-\x7f].{0,40}", text)
    # Beyond those, the library guesses.
    is_known = found.original_encoding in ("utf-8", _WINDOWS, found.detector.sniffed_encoding)
    if foreign and (found.contains_replacement_characters or not is_known):
        raise NotText(text.count("\n", 0, foreign.start()), "is neither UTF-8 nor Windows-1252, or a later one is not")
    if foreign and found.original_encoding == _WINDOWS:
        return Decoded(text, text[max(0, foreign.start() - 20) : foreign.end()].rpartition("\n")[2])
    return Decoded(text, None)


def decode_file(raw: bytes, name: str) -> str:
    """For a recipe, a profile or a prototxt. `name` identifies it in messages."""
    try:
        text, guessed = decoded(raw)
    except NotText as error:
        raise InputError(f"{name}, line {error.line + 1} {error}. Save the file as UTF-8 text.") from None
    if guessed:
        log.warning("%s was read as Windows-1252: %r. If that is garbled, save it as UTF-8.", name, guessed)
    return text
