"""Turns bytes into composed (NFC) text with plain newlines. Nothing is guessed: most bytes pass for any code page."""

import codecs
import re
import unicodedata

from trainshed.errors import InputError

# UTF-32's first mark begins with UTF-16's.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


class NotText(Exception):
    """Raised for bytes that are no text. `line` counts from 0 within the bytes that were given."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def marked_encoding(head: bytes) -> str | None:
    """Returns the encoding that a file states with its byte-order mark."""
    return next((name for name, marks in _MARKS.items() if head.startswith(marks)), None)


def decoded(raw: bytes, encoding: str | None = None) -> str:
    """Decodes text, by default from UTF-8."""
    try:
        text = raw.decode(encoding or "utf-8").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = len(re.findall(rb"\r\n?|\n", raw[: error.start]))
        odd = f"is not {encoding or 'UTF-8'}: it has the byte {raw[error.start]:#04x}"
        raise NotText(line, odd + ", and looks binary" * (b"\0" in raw)) from None
    if (nul := text.find("\0")) >= 0:
        raise NotText(text.count("\n", 0, nul), "holds a NUL byte, so it is binary, or UTF-16 with no byte-order mark")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def decode_file(raw: bytes, name: str) -> str:
    """Decodes a recipe, a profile or a prototxt. `name` identifies it in messages."""
    try:
        return decoded(raw, marked_encoding(raw))
    except NotText as error:
        raise InputError(f"{name}, line {error.line + 1} {error}. Save the file as UTF-8 text.") from None
