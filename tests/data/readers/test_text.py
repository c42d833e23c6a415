import gzip
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.config.data import Text
from trainshed.data.corpus import vocabulary
from trainshed.data.corpus.parts import split_sentences
from trainshed.data.files.discovery import find_files
from trainshed.data.readers import text
from trainshed.data.readers.text import text_pieces
from trainshed.errors import InputError

line_ends = st.sampled_from(["\n", "\r\n", "\r"])
lines = st.lists(st.text("ab é\t€", max_size=12), min_size=1, max_size=12)


@pytest.fixture(scope="module")
def as_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"

    def as_file(content):
        path.write_bytes(content)
        return find_files("data.train", [str(path)])[0]

    return as_file


def read(file, piece_bytes):
    blocks = (block for piece in text_pieces([file], piece_bytes) for block in piece.blocks())
    return [sentence for block in blocks for sentence in split_sentences(block, False).to_pylist()]


@given(
    lines,
    line_ends,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    st.booleans(),
    st.booleans(),
    st.integers(1, 40),
)
def test_every_way_of_saving_and_cutting_gives_the_same_words(as_file, lines, end, encoding, decomposed, zipped, size):
    text = end.join(lines)
    content = (unicodedata.normalize("NFD", text) if decomposed and encoding != "cp1252" else text).encode(encoding)
    file = as_file(gzip.compress(content) if zipped else content)
    assert read(file, size) == [line.split() for line in lines if line.split()]


@given(lines, line_ends, st.integers(1, 40))
def test_an_error_names_its_line_wherever_the_file_was_cut(as_file, lines, end, size):
    file = as_file("".join(f"{line}{end}" for line in lines).encode() + b"mixed \xc3\xa9 \xe9" + end.encode())
    with pytest.raises(InputError, match=f"line {len(lines) + 1} mixes UTF-8"):
        read(file, size)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n")))
def test_words_are_split_as_python_splits_them(line):
    assert split_sentences(line.encode(), False).to_pylist() == ([line.split()] if line.split() else [])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_endless_line_is_refused(as_file, monkeypatch, pack):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(InputError, match="line 2 is longer than 1 MiB"):
        read(as_file(pack(b"short\n" + b"word " * 2**21)), 2**19)


@pytest.mark.parametrize(
    ("content", "size", "expected"),
    [
        ("b\na\n", None, "<unk> <eos> b a"),
        ("b 9\r\n\r\na\t3 \r\nc 1", 4, "<unk> <eos> b a"),
        ("the\n<unk>\nof\n<eos>\n", None, "the <unk> of <eos>"),
        ("the\nof\nand\n<unk>\n", 3, "<eos> the <unk>"),
        ("10\n2 5\n", None, "<unk> <eos> 10 2"),
    ],
)
def test_a_vocabulary_file_keeps_its_order(as_file, content, size, expected):
    assert vocabulary.from_file(as_file(content.encode()), Text(), size) == expected.split()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na", "line 3: 'a' is on line 1 already"),
        ("a\nnew york", "line 2: 'new york' is neither"),
        ("\n", "empty"),
    ],
)
def test_a_bad_vocabulary_file_is_refused(as_file, content, message):
    with pytest.raises(InputError, match=message):
        vocabulary.from_file(as_file(content.encode()), Text(), None)
