"""Builds the vocabulary: special tokens, then words, commonest first, with ties in the order of their UTF-8 bytes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.data import Text
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.text import TextPiece
from trainshed.errors import InputError

_COUNTS = pa.schema({"word": pa.string(), "count": pa.int64()})
_MOST_BUCKETS = 2**16 - 1
# A sum takes several times its table's memory, so a slice of the words is summed at a time. A prime number of
# slices still divides the words of one bucket.
_SLICES = 31
_WORTH_SUMMING = 2**14


def by_bucket(counts: pa.Table, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """Splits counts so that a word always lands in the same bucket, whichever part counted it."""
    if not len(counts):
        return
    words = counts["word"].combine_chunks()
    offsets = np.frombuffer(words.buffers()[1], np.int32)[words.offset : words.offset + len(words) + 1]
    characters = np.frombuffer(words.buffers()[2], np.uint8)[: offsets[-1]]
    # NumPy widens every character to this type first.
    bucket_of = np.add.reduceat(characters, offsets[:-1], dtype=np.uint16) % min(buckets, _MOST_BUCKETS)
    order = np.argsort(bucket_of, kind="stable")
    for bucket, rows in enumerate(np.split(order, np.cumsum(np.bincount(bucket_of))[:-1])):
        if len(rows):
            yield bucket, counts.take(rows)


def summed(counts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sums the counts of each word, and yields them in tables that share no word."""
    pending: defaultdict[int, list[pa.Table]] = defaultdict(list)
    for table in counts:
        for number, piece in by_bucket(table, _SLICES):
            (waiting := pending[number]).append(piece)
            # Summing as the tables arrive keeps memory to the distinct words, however large the corpus.
            if sum(map(len, waiting)) > 2 * len(waiting[0]) + _WORTH_SUMMING:
                pending[number] = [_summed(waiting)]
    while pending:
        yield _summed(pending.popitem()[1])


def commonest(counts: Iterable[pa.Table], limit: int | None) -> pa.Table:
    table = pa.concat_tables([_COUNTS.empty_table(), *summed(counts)])
    return table.take(pc.sort_indices(table, [("count", "descending"), ("word", "ascending")]).slice(0, limit))


def _summed(tables: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tables).group_by("word", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"word": sums["word"], "count": sums["count_sum"]})


def from_counts(counts: pa.Table, text: Text, size: int | None) -> list[str]:
    words = counts["word"].filter(pc.invert(pc.is_in(counts["word"], pa.array(text.special_tokens))))
    return [*text.special_tokens, *words.to_pylist()][:size]


def from_file(file: InputFile, text: Text, size: int | None) -> list[str]:
    """Reads a vocabulary file, keeping its order. Special tokens that it lacks go first, and count toward `size`."""
    lines: dict[str, int] = {}
    for number, line in enumerate(b"".join(TextPiece(file).blocks()).decode().split("\n"), start=1):
        fields = line.split()
        if len(fields) > 2 or (len(fields) == 2 and not fields[1].isdecimal()):
            raise InputError(
                f"{file.uri}, line {number}: {line[:60]!r} is neither 'word' nor 'word count'. Correct it."
            )
        if fields and lines.setdefault(fields[0], number) != number:
            raise InputError(
                f"{file.uri}, line {number}: '{fields[0]}' is on line {lines[fields[0]]} already. Remove one of them."
            )
    if not lines.keys() - text.special_tokens:
        raise InputError(f"{file.uri} is empty: it holds no words. Write one a line, or set data.vocab to null.")
    return _with_special_tokens(list(lines), text.special_tokens, size)


def _with_special_tokens(words: Sequence[str], special: Sequence[str], size: int | None) -> list[str]:
    ordinary = [word for word in words if word not in special]
    kept = set(ordinary[: size and size - len(special)]) | set(special)
    present = set(words)
    return [token for token in special if token not in present] + [word for word in words if word in kept]
