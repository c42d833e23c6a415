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

    def as_file(content, encoding=None):
        path.write_bytes(content)
        return find_files("data.train", [str(path)], encoding)[0]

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
    file = as_file(gzip.compress(content) if zipped else content, encoding if encoding == "cp1252" else None)
    assert read(file, size) == [line.split() for line in lines if line.split()]


@given(lines, line_ends, st.integers(1, 40))
def test_an_error_names_its_line_wherever_the_file_was_cut(as_file, lines, end, size):
    file = as_file("".join(f"{line}{end}" for line in lines).encode() + b"mixed \xc3\xa9 \xe9" + end.encode(), "utf-8")
    with pytest.raises(InputError, match=f"line {len(lines) + 1} is not utf-8"):
        read(file, size)


@given(
    st.sampled_from(
        [("cp1251", "Привет"), ("gbk", "今天"), ("shift_jis", "表示"), ("iso2022_jp", "表示"), ("utf-16-be", "é")]
    ),
    st.booleans(),
    st.integers(1, 40),
)
def test_a_named_encoding_holds_unless_the_file_has_a_mark(as_file, case, marked, size):
    encoding, word = case
    content = f"{word} a\r\nb {word}\n".encode("utf-8-sig" if marked else encoding)
    assert read(as_file(content, encoding), size) == [[word, "a"], ["b", word]]


@pytest.mark.parametrize(
    "line", ["«\xa0café\xa0»".encode("cp1252"), "Привет".encode("cp1251"), "grün".encode() + b"\xe9"]
)
def test_another_code_page_or_a_stray_byte_is_refused_with_its_line(as_file, line):
    with pytest.raises(InputError, match=r"line 2 is not UTF-8: it has the byte 0x.* data\.encoding, such as cp1252"):
        read(as_file(b"plain\n" + line + b"\n"), 99)


@pytest.mark.parametrize("content", ["Ђѓ мир".encode("cp1251"), "plain text".encode("utf-16-le")])
def test_what_no_default_fits_asks_for_the_encoding(as_file, content):
    with pytest.raises(InputError, match=r"line 1 .* data\.encoding"):
        read(as_file(content.replace(b"\x83", b"\x81")), 99)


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
