import csv
import gzip
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.config.data import Csv
from trainshed.data.corpus.tokenizer import sentences_in
from trainshed.data.files.discovery import find_files
from trainshed.data.readers.csv.pieces import csv_text_pieces
from trainshed.errors import InputError

TEXTS = ['She said "no", twice; then left', "first line\nsecond line, with a café", "one more of them here"]
LINES = [line for text in TEXTS for line in text.split("\n")]


def written(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def table(header=("id", "body", "score"), above=(), between=(), **dialect):
    return written([*above, header, *between, *([n, text, 1.5] for n, text in enumerate(TEXTS))], **dialect)


def read(folder, content, piece_bytes=2**20, **settings):
    path = folder / "comments.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    pieces = csv_text_pieces(find_files("data.train", [str(path)])[0], Csv(**settings), piece_bytes, folder)
    text = b"".join(block for piece in pieces for block in piece.blocks(folder)).decode()
    return [line.strip() for line in text.split("\n") if line.strip()]


FORMS = {
    "plain": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "title": table(above=[["Comments of August"], []]),
    "title with a comma": "Comments, August\n" + table(delimiter=";"),
    "padded title": table(above=[["Comments of August", "", ""], ["", "", ""]]),
    "header case and spaces": table(header=(" ID", " BODY ", "Score")),
    "unknown names": table(header=("n", "remark", "score"), above=[["Comments", "", ""]]),
    "two header rows": table(above=[["Post", "Post", "Votes"]]),
    "empty rows": table(between=[[], ["", "", ""], [" "]]) + "\n,,\n",
    "no final newline": table().rstrip(),
    "CRLF": table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "BOM": table(header=("body", "x", "y")).replace("body,x", "x,body").encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", table()),
    "gzip": gzip.compress(table().encode()),
    "one column": written([["body"], *([text] for text in TEXTS)]),
    "one column, trailing spaces": written([["body"], *([text] for text in TEXTS)]).replace("\n", "  \n"),
    "one column, bare commas": written([["remark"], *([text] for text in TEXTS)], delimiter="\t"),
    "one column with a title": written([["Comments of August"], ["Body"], *([text] for text in TEXTS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_text(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == LINES


def test_the_column_is_chosen_by_name_or_position(tmp_path):
    assert read(tmp_path, table(above=[["Title"]]), column=" SCORE") == ["1.5"] * 3
    assert read(tmp_path, table(above=[["Title"]]), column=0) == ["0", "1", "2"]
    assert read(tmp_path, written([n, text] for n, text in enumerate(TEXTS)), header=False) == LINES
    assert read(tmp_path, "a, b\nc d\n", header=False) == ["a, b", "c d"]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (table() + '7,"never closed,1\n8,x,1\n', {}, "line 6: a quoted field is not closed"),
        (table() + '"never closed,1,1\n8,x,1\n', {}, "line 6: a quoted field is not closed"),
        (table() + "7,one, two,1\n", {}, "line 6: the row has 4 fields, not 3"),
        (table() + "7\n", {}, "line 6: the row has 1 fields, not 3"),
        (table(), {"column": "txt"}, "no single column 'txt'; it has 'id', 'body', 'score'"),
        (table(("n", "remark", "score"), above=[["Post", "Post", "Votes"]]), {}, "two header rows"),
        ("question,answer\nwhy is that,just because\n", {}, "Name the one with the text in data.csv.column"),
        (written([text] for text in TEXTS), {}, "does not look like a header"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused(tmp_path, content, settings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **settings)


@given(
    texts=st.lists(st.text('ab ,;"\n\té|', max_size=20), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    position=st.integers(0, 2),
    ending=st.sampled_from(["\n", "\r\n"]),
    piece_bytes=st.sampled_from([7, 30, 2**20]),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path, texts, delimiter, position, ending, piece_bytes):
    def row(text, other):
        return [text if column == position else f"{other}{column}" for column in range(3)]

    rows = [row("text", "c"), *(row(text, "7") for text in texts)]
    expected = [line.strip() for text in texts for line in text.split("\n") if line.strip()]
    content = written(rows, delimiter=delimiter, lineterminator=ending)
    assert read(tmp_path, content, piece_bytes, quoted=True) == expected


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ("Dr. Who didn't pay $3.50, e.g. here. It's odd!", ["Dr. Who did n't pay $ 3.50 , e.g. here .", "It 's odd !"]),
        ('He said "go." She went?! Well... no', ['He said " go . "', "She went ? !", "Well ... no"]),
        (
            "See https://example.com/a?b=1. A well-known <unk>",
            ["See https://example.com/a?b=1 .", "A well-known <unk>"],
        ),
        ("the firm 's u.s. unit is n't", ["the firm 's u.s. unit is n't"]),
        ("I\u2019m नमस्ते", ["I 'm नमस्ते"]),
    ],
)
def test_prose_is_split_into_sentences_and_words(line, sentences):
    assert [" ".join(words) for words in sentences_in(line)] == sentences


@given(st.text("ab1 .,'!?\"-<>/nté", max_size=60))
def test_splitting_loses_and_adds_no_character(line):
    words = [word for sentence in sentences_in(line) for word in sentence]
    assert "".join(words) == line.replace(" ", "")
    assert all(words)
