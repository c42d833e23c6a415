"""Opens inputs that may be compressed, or packed in a tar archive."""

import bz2
import fnmatch
import gzip
import io
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from trainshed.data.files.discovery import InputFile, is_clutter
from trainshed.errors import InputError

_TAR_ENDINGS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def decompressor(head: bytes) -> Any:
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return bz2.open
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return _zstandard
    return lzma.open if head.startswith(b"\xfd7zXZ\0") else None


def _zstandard(stream: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


def peek(stream: IO[bytes], size: int) -> bytes:
    return cast(io.BufferedReader, stream).peek(size)[:size]


def decompressed(stream: IO[bytes]) -> IO[bytes]:
    opener = decompressor(peek(stream, 10))
    return cast(IO[bytes], opener(stream)) if opener else stream


@contextmanager
def open_input(file: InputFile) -> Iterator[IO[bytes]]:
    try:
        with file.location.open() as stream:
            yield decompressed(stream)
    except FileNotFoundError:
        raise InputError(f"{file.uri} does not exist. Correct the path.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, tarfile.TarError) as error:
        raise InputError(f"{file.uri} is damaged or cut short ({error}). Copy or download it again.") from None
    except OSError as error:
        # The decompressors of bzip2 and Zstandard raise one without a number.
        if error.errno:
            raise
        raise InputError(f"{file.uri} is damaged or cut short ({error}). Copy or download it again.") from None


def is_tar(file: InputFile) -> bool:
    return file.name.lower().endswith(_TAR_ENDINGS)


class _StrictMember(tarfile.TarInfo):
    """A tar member whose damaged or missing header raises an error.

    Python's tarfile takes such a header for the end of the archive, and drops the rest.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def tar_members(file: InputFile, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields the name and stream of each selected file in a tar archive.

    Members are streamed and never unpacked, so a name such as `../x` cannot reach the disk.
    """
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictMember) as archive:
        while member := archive.next():
            # tarfile remembers every header, which adds up over millions of images.
            archive.members.clear()  # type: ignore[attr-defined]
            name = posixpath.normpath(member.name)
            if member.isdir() or is_clutter(name) or not fnmatch.fnmatchcase(name, file.members or "*"):
                continue
            if not member.isfile():
                raise InputError(f"{file.uri}: {name} is a link or a device. Pack the files themselves (tar -h).")
            yield name, cast(IO[bytes], archive.extractfile(member))
    # A compressed stream verifies its checksum only at its very end.
    while stream.read(2**20):
        pass
