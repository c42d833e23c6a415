"""Turns text files, however they were saved, into UTF-8 with plain newlines."""

import codecs
import unicodedata

from trainshed.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(head: bytes) -> str | None:
    """Returns the UTF-16 or UTF-32 codec that a file's first bytes call for, if any."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    pairs = len(head) // 2
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if pairs and min(even, odd) == 0 and max(even, odd) > pairs / 2:
        return "utf-16-le" if odd else "utf-16-be"
    return None


class NotText(Exception):
    """The bytes are not text in any supported encoding. `line` counts from 0 within them."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def clean_utf8(raw: bytes) -> bytes:
    """Converts whole lines of UTF-8 or Windows-1252 to NFC UTF-8 with LF line ends and no byte-order mark."""
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (nul := raw.find(b"\0")) >= 0:
        raise NotText(raw.count(b"\n", 0, nul), "holds a NUL byte, so it is binary or damaged")
    if raw.isascii():
        return raw
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        # Line by line, so that the result does not depend on where a large file was cut.
        text = "\n".join(_decode_line(line, number) for number, line in enumerate(raw.split(b"\n")))
    return unicodedata.normalize("NFC", text.replace("\ufeff", "")).encode()


def _decode_line(line: bytes, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        if not line.decode(errors="ignore").isascii():
            raise NotText(number, "mixes UTF-8 with bytes that are not UTF-8") from None
    try:
        return line.decode("cp1252")
    except UnicodeDecodeError:
        raise NotText(number, "is neither UTF-8 nor Windows-1252") from None


def decode_text(raw: bytes, name: str) -> str:
    """Decodes a small text file. `name` identifies it in errors."""
    try:
        if encoding := wide_encoding(raw[:4096]):
            raw = raw.decode(encoding).encode()
        return clean_utf8(raw).decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is damaged {error.encoding} text. Save it again as UTF-8.") from None
    except NotText as error:
        raise InputError(f"{name}, line {error.line + 1}: {error}. Save the file as UTF-8 text.") from None
