"""Splits text into words once, with Arrow's string kernels, and later turns those words into ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.config.data import Text
from trainshed.data.corpus.tokenizer import tokenized
from trainshed.data.readers.csv.pieces import CsvText
from trainshed.data.readers.text import TextPiece
from trainshed.data.shards.arrow_io import Part, read_table, write_table
from trainshed.data.shards.schema import SIDE, TRAINED
from trainshed.store import Location
from trainshed.system.text_encoding import decoded


def split_sentences(block: bytes, lowercase: bool) -> pa.ListArray:
    """Returns each line that holds a word as a list of dictionary-encoded words."""
    starts = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], starts, [len(block)]]).astype(np.int32)
    lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(block))
    if lowercase:
        lines = pc.utf8_lower(lines)
    # The ASCII kernels are faster, but do not know these four separators, which the Unicode ones do.
    plain = block.isascii() and not any(separator in block for separator in b"\x1c\x1d\x1e\x1f")
    lines = (pc.ascii_trim_whitespace if plain else pc.utf8_trim_whitespace)(lines)
    lines = lines.filter(pc.greater(pc.binary_length(lines), 0))
    words = (pc.ascii_split_whitespace if plain else pc.utf8_split_whitespace)(lines)
    return pa.ListArray.from_arrays(words.offsets, words.values.dictionary_encode())


def _joined(pieces: Sequence[TextPiece | CsvText], part_bytes: int, scratch: Path) -> Iterator[bytes]:
    blocks: list[bytes] = []
    size = 0
    for piece in pieces:
        for block in piece.blocks(scratch) if isinstance(piece, CsvText) else piece.blocks():
            blocks.append(block)
            size += len(block)
            if size >= part_bytes:
                yield b"\n".join(blocks)
                blocks, size = [], 0
    yield b"\n".join(blocks)


def write_text_parts(
    pieces: Sequence[TextPiece | CsvText], text: Text, stem: Location, part_bytes: int, scratch: Path
) -> list[Part]:
    parts = []
    for number, block in enumerate(_joined(pieces, part_bytes, scratch)):
        sentences = split_sentences(tokenized(block) if text.tokenize else block, text.lowercase)
        if len(sentences):
            location = Location(f"{stem}-{number}.arrow")
            parts.append(Part(location.uri, len(sentences), write_table(pa.table({"words": sentences}), location).size))
    return parts


def read_part(part: Part) -> tuple[NDArray[Any], NDArray[Any], pa.Array]:
    """Returns the offset of each sentence, each word's index in the part's dictionary, and that dictionary."""
    sentences = read_table(Location(part.uri))["words"].chunk(0)
    return sentences.offsets.to_numpy(), sentences.values.indices.to_numpy(), sentences.values.dictionary


def count_words(part: Part) -> pa.Table:
    """Counts the words of the training sentences. With the held-out ones, validation would meet no unknown word."""
    offsets, indices, words = read_part(part)
    indices = indices[np.repeat(part.read_sides() == TRAINED, np.diff(offsets))]
    counts = np.bincount(indices, minlength=len(words))
    return pa.table({"word": words, "count": counts}).filter(counts > 0)


@dataclass(frozen=True)
class TokenMapper:
    """Converts a part's words to token ids, and adds each sentence's start and end tokens."""

    vocabulary_uri: str
    text: Text

    def finish(self, part: Part, first_sentence: int) -> pa.Table:
        vocabulary = read_table(Location(self.vocabulary_uri))["word"].chunk(0)
        offsets, indices, words = read_part(part)

        def id_of(token: str) -> int:
            return int(vocabulary.index(token).as_py())

        ids = pc.index_in(words, vocabulary).fill_null(id_of(self.text.unknown)).to_numpy()[indices]
        added = 2 if self.text.start else 1
        bounds = (offsets + added * np.arange(len(offsets))).astype(np.int32)
        tokens = np.empty(bounds[-1], np.int32)
        is_word = np.ones(bounds[-1], bool)
        tokens[bounds[1:] - 1], is_word[bounds[1:] - 1] = id_of(self.text.end), False
        if self.text.start:
            tokens[bounds[:-1]], is_word[bounds[:-1]] = id_of(self.text.start), False
        tokens[is_word] = ids
        numbers = pa.array(np.arange(first_sentence, first_sentence + part.rows)).cast(pa.string())
        columns = {"SampleID": numbers, "tokens": pa.ListArray.from_arrays(bounds, tokens)}
        return pa.table(columns | ({SIDE: part.read_sides()} if part.sides else {}))


def sentences_in(given: str, text: Text) -> list[list[str]]:
    """Splits a caller's text into sentences of words, as prepare splits a file."""
    block = decoded(given.encode(errors="replace")).encode()
    return list(split_sentences(tokenized(block) if text.tokenize else block, text.lowercase).to_pylist())
