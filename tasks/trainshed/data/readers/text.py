"""Reads text with one sentence a line, in pieces that executors can read in parallel."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from trainshed.data.files.archives import decompressed, decompressor, is_tar, open_input, peek, tar_members
from trainshed.data.files.discovery import InputFile
from trainshed.errors import InputError
from trainshed.system.text_encoding import NotText, decoded, marked_encoding

MAX_LINE_BYTES = 16 * 2**20
_BLOCK_BYTES = 4 * 2**20
_LINE_END = re.compile(rb"\r\n?|\n")
_REMEDY = "Save it as UTF-8 text, or name its encoding in data.encoding, such as cp1252 for Western Windows."

Read = Callable[[int], bytes]


@dataclass(frozen=True)
class TextPiece:
    """A piece of a text file: a slice of the input that one Spark task reads.

    It holds the lines that begin at a byte in [start, end), or the whole file if `end` is None.
    """

    file: InputFile
    start: int = 0
    end: int | None = None

    @property
    def size(self) -> int:
        return (self.end or self.file.size) - self.start

    def blocks(self) -> Iterator[bytes]:
        """Yields blocks of whole lines as clean UTF-8."""
        if self.end is not None:
            yield from _cleaned([self._own_lines(self.end)], self.file.encoding, self.file.uri, self._lines_before)
            return
        with open_input(self.file) as stream:
            members = tar_members(self.file, stream) if is_tar(self.file) else [("", stream)]
            for name, member in members:
                origin = f"{self.file.uri}, member {name}" if name else self.file.uri
                yield from _stream_blocks(decompressed(member), self.file.encoding, origin)

    def _own_lines(self, end: int) -> bytes:
        before = min(self.start, 1)
        with self.file.location.open(self.start - before) as stream:
            data = stream.read(end - self.start + before)
            if before:
                first_end = _LINE_END.search(data)
                data = data[first_end.end() :] if first_end else b""
            chunks, tail = [data], 0
            while data and not chunks[-1].endswith((b"\n", b"\r")) and tail <= MAX_LINE_BYTES:
                if not (more := stream.read(2**16)):
                    break
                last_end = _LINE_END.search(more)
                chunks.append(more[: last_end.end()] if last_end else more)
                tail += len(more)
        return b"".join(chunks)

    def _lines_before(self) -> int:
        """Counts the lines before this piece. Only an error message needs that."""
        if not self.start:
            return 0
        count, left, last = 0, self.start - 1, b""
        with self.file.location.open() as stream:
            while left and (block := stream.read(min(left, _BLOCK_BYTES))):
                count += len(_LINE_END.findall(block)) - (last == b"\r" and block.startswith(b"\n"))
                left, last = left - len(block), block[-1:]
            # One more for the line that this piece skipped, unless its CR has been counted.
            return count + (last + stream.read(1) != b"\r\n")


def _keeps_ascii(encoding: str | None) -> bool:
    """Whether line ends and quotes can be found in the bytes, as they can in most encodings."""
    return encoding is None or ('\n"'.encode(encoding) == b'\n"' and "2022" not in encoding)


def _stream_blocks(stream: IO[bytes], encoding: str | None, origin: str) -> Iterator[bytes]:
    read: Read = stream.read
    encoding = marked_encoding(peek(stream, 4)) or encoding
    if not _keeps_ascii(encoding):
        text = io.TextIOWrapper(stream, encoding, newline="")
        read, encoding = lambda size: text.read(size).encode(), "utf-8"
    try:
        yield from _cleaned(_whole_lines(read), encoding, origin, lambda: 0)
    except UnicodeError as error:
        raise InputError(f"{origin} is binary, or damaged text ({error}). {_REMEDY}") from None


def _whole_lines(read: Read) -> Iterator[bytes]:
    rest = b""
    while block := read(_BLOCK_BYTES):
        rest += block
        # A CR at the very end may be the first half of a CRLF.
        cut = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
        if not cut and len(rest) > MAX_LINE_BYTES:
            break
        yield rest[:cut]
        rest = rest[cut:]
    yield rest


def _cleaned(
    blocks: Iterable[bytes], encoding: str | None, origin: str, lines_before: Callable[[], int]
) -> Iterator[bytes]:
    lines = 0
    for raw in blocks:
        try:
            _check_line_lengths(raw)
            text = decoded(raw, encoding)
        except NotText as error:
            number = lines_before() + lines + error.line + 1
            raise InputError(f"{origin}, line {number} {error}. {_REMEDY}") from None
        yield text.encode()
        lines += text.count("\n")


def _check_line_lengths(raw: bytes) -> None:
    start = 0
    while len(raw) - start > MAX_LINE_BYTES:
        limit = start + MAX_LINE_BYTES + 1
        cut = max(raw.rfind(b"\n", start, limit), raw.rfind(b"\r", start, limit))
        if cut < 0:
            raise NotText(
                len(_LINE_END.findall(raw, 0, start)),
                f"is longer than {MAX_LINE_BYTES >> 20} MiB, so line ends are missing",
            )
        start = cut + 1


def text_pieces(files: Sequence[InputFile], piece_bytes: int) -> list[TextPiece]:
    pieces = []
    for file in files:
        if file.size > piece_bytes and can_be_cut(file):
            starts = range(0, file.size, piece_bytes)
            pieces += [TextPiece(file, start, min(start + piece_bytes, file.size)) for start in starts]
        else:
            pieces.append(TextPiece(file))
    return pieces


def can_be_cut(file: InputFile) -> bool:
    with file.location.open() as stream:
        head = stream.read(512)
    # Only the first piece would see a mark that overrules the recipe.
    is_plain = _keeps_ascii(marked_encoding(head) or file.encoding) and not (marked_encoding(head) and file.encoding)
    return is_plain and not (is_tar(file) or decompressor(head))
