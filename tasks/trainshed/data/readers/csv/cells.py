"""Has DuckDB find a CSV file's dialect, and split its text into cells."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.rows import LINE
from trainshed.data.readers.text import MAX_LINE_BYTES
from trainshed.errors import InputError
from trainshed.system.duckdb_session import connection

# Text holds none of these. The first splits nothing, for a file of one column; with the second, only padding is null.
NO_DELIMITER, _NO_CELL = "\x1f", "\x1e"
# A last row of our own. DuckDB says nothing of a quote that is never closed, but this then does not come back as a row.
_END = "\x1d"
_READ = """
    FROM read_csv($path, columns = $columns, delim = $delimiter, quote = $quote, escape = $quote, nullstr = $null,
        ignore_errors = $lenient, auto_detect = false, header = false, null_padding = true, parallel = false,
        new_line = '\\n', max_line_size = $longest, buffer_size = $buffer, hive_partitioning = false)
"""


@contextmanager
def _as_file(blocks: Iterable[bytes], scratch: Path) -> Iterator[Any]:
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".csv") as file:
        file.writelines(blocks)
        file.flush()
        yield file


@dataclass(frozen=True)
class Sniffed:
    delimiter: str
    has_header: bool


def sniff(text: bytes, delimiter: str | None, quoted: bool, scratch: Path) -> Sniffed:
    """A file with a damaged row looks like one of a single column, unless such rows are passed over."""
    import duckdb

    text = re.sub(rb"(?m)^[ \t,;|]*\n", b"", text)
    query = (
        "SELECT Delimiter, HasHeader, len(Columns) FROM sniff_csv($path, quote = $quote, escape = $quote, "
        f"comment = '', ignore_errors = $lenient{', delim = $delimiter' if delimiter else ''})"
    )
    has_header = True
    with _as_file([text], scratch) as file:
        for lenient in (False, True):
            values = {"path": file.name, "quote": '"' * quoted, "lenient": lenient}
            try:
                found = connection().execute(query, values | ({"delimiter": delimiter} if delimiter else {})).fetchone()
            except duckdb.Error:
                continue
            if found[2] > 1:
                return Sniffed(found[0], found[1])
            has_header = found[1]
    return Sniffed(delimiter or NO_DELIMITER, has_header)


@dataclass(frozen=True)
class Splitter:
    """Splits text into `width` columns of strings, and `LINE`. Cells that a row lacks are null."""

    file: InputFile
    delimiter: str
    quoted: bool
    width: int

    def tables(
        self, blocks: Iterable[bytes], first_line: int, batch_bytes: int, scratch: Path, lenient: bool = False
    ) -> Iterator[pa.Table]:
        import duckdb

        lines = 0

        def visible(block: bytes) -> bytes:
            # DuckDB passes over empty lines, and then no row's line could be told.
            nonlocal lines
            lines += block.count(b"\n")
            return b" " * block.startswith(b"\n") + block.replace(b"\n\n", b"\n \n").replace(b"\n\n", b"\n \n")

        with _as_file(chain(map(visible, _ended(blocks)), [f"{_END}\n".encode()]), scratch) as file:
            size = file.tell()
            values = {
                "path": file.name,
                "columns": {str(number): "VARCHAR" for number in range(self.width)},
                "delimiter": self.delimiter,
                "quote": '"' * self.quoted,
                "null": _NO_CELL,
                "lenient": lenient,
                "longest": min(MAX_LINE_BYTES, size + 16),
                "buffer": min(2 * MAX_LINE_BYTES, 2 * size + 64),
            }
            line, last = first_line, None
            try:
                with connection().cursor() as cursor:
                    rows = max(1, batch_bytes * (lines + 1) // max(1, size))
                    for batch in cursor.sql(_READ, params=values).to_arrow_reader(rows):
                        if last is not None:
                            yield last
                        last, line = _numbered(pa.Table.from_batches([batch]), line)
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                raise self._explained(str(error), Path(file.name), first_line) from None
        ended = last is not None and last["0"][-1].as_py() == _END
        if not (ended or lenient):
            # The cells before the quote come back as a short row.
            is_short = last is not None and not last[str(self.width - 2)][-1].is_valid
            raise _unclosed(f"{self.file.uri}, line {last[LINE][-1] if last and is_short else line}")
        if last is not None:
            yield last.slice(0, len(last) - ended)

    def _explained(self, error: str, path: Path, first_line: int) -> InputError:
        where = self.file.uri
        if original := re.search(r"Original Line: ?\n?(.{1,200})", error):
            with path.open(errors="replace") as lines:
                found = next((n for n, line in enumerate(lines, first_line) if line.startswith(original[1])), None)
            where += f", line {found}" if found else f", the row {original[1][:60]!r}"
        if counted := re.search(r"Expected Number of Columns: \d+ Found: (\d+)", error):
            return self.wrong_width(where, f"{counted[1]} or more")
        if "quote" not in error.partition("Possible")[0].lower() and "line size" not in error:
            return InputError(f"{where} cannot be read as CSV ({' '.join(error.split())[:300]}). Save it again.")
        return _unclosed(where)

    def wrong_width(self, where: str, fields: object) -> InputError:
        return InputError(
            f"{where}: the row has {fields} fields, not {self.width - 1}. "
            f"Quote each field that holds {self.delimiter!r} or a line break, or set data.csv.delimiter."
        )


def _ended(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Adds the line end that the last line may lack."""
    return (block if block.endswith(b"\n") else block + b"\n" for block in blocks if block)


def _unclosed(where: str) -> InputError:
    return InputError(
        f'{where}: a quoted field is not closed properly. Close it, and write a quote inside it as "". '
        "If quotes are ordinary characters in this file, set data.csv.quoted to false."
    )


def _numbered(table: pa.Table, first_line: int) -> tuple[pa.Table, int]:
    spans = np.ones(len(table), np.int64)
    for number, cells in enumerate(table.columns):
        if (characters := cells.chunk(0).buffers()[2]) and b"\n" in characters.to_pybytes():
            spans += pc.count_substring(cells, "\n").fill_null(0).to_numpy()
            restored = pc.replace_substring(pc.replace_substring(cells, "\n \n", "\n\n"), "\n \n", "\n\n")
            table = table.set_column(number, str(number), restored)
    ends = first_line + np.cumsum(spans)
    return table.append_column(LINE, pa.array(ends - spans)), first_line + int(spans.sum())
