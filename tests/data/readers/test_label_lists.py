import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.config.data import Data
from trainshed.data.formats import find_source
from trainshed.errors import InputError

NAMES = ["a/one.png", "a/two, too.JPG", "b/three 3.png", "b/4.png"]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    return tmp_path


def found(path):
    return find_source("data.train", (str(path),), Data(train=(str(path),)), is_table=False)


@given(
    labels=st.sampled_from([[0, 1, 1, 7], [0.0, 1.0, 1.0, 7.0], ["cat", "sea lion", "cat", "é"]]),
    top=st.sampled_from(["", "file{}label\n", "# made by a script\n", "My photographs\n\nFile name{}Class\n"]),
    delimiter=st.sampled_from(" \t,;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    name=st.sampled_from(["list.txt", "list.csv"]),
)
def test_a_list_reads_the_same_however_it_was_written(folder, labels, top, delimiter, quoting, name):
    with (folder / name).open("w", newline="", encoding="utf-8-sig") as file:
        file.write(top.format(delimiter))
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(zip(NAMES, labels, strict=True))
    assert [file.listed for file in found(folder / name).files] == list(zip(NAMES, labels, strict=True))


def test_the_label_may_come_first_and_the_path_from_windows(folder):
    (folder / "list.csv").write_text("label,file\n1,a\\one.png\n,\n0,b\\4.png\n")
    assert [(file.name, file.listed[1]) for file in found(folder / "list.csv").files] == [("one.png", 1), ("4.png", 0)]


@pytest.mark.parametrize(
    ("name", "labels", "is_used"),
    [("labels.csv", "0101", True), ("labels.csv", "xxyy", False), ("widths.csv", "5678", False)],
)
def test_a_list_among_folders_is_used_if_it_gives_other_classes(folder, name, labels, is_used):
    (folder / name).write_text("file;it\n" + "".join(f"{n};{label}\n" for n, label in zip(NAMES, labels, strict=True)))
    assert [bool(file.listed) for file in found(folder).files] == [is_used] * 4


@pytest.mark.parametrize(
    "text", ["Dear all,\nsee a/one.png here\nThanks\n", "a/one.png a child climbs up some stairs\n"]
)
def test_text_that_names_an_image_stays_text(folder, text):
    (folder / "notes.txt").write_text(text)
    assert found(folder / "notes.txt").format == "text"


def test_three_columns_are_no_list(folder):
    (folder / "list.csv").write_text(",file,label\n0,a/one.png,0\n1,b/4.png,1\n")
    assert found(folder / "list.csv").format == "csv"


def test_an_image_with_two_classes_is_refused(folder):
    (folder / "list.txt").write_text("a/one.png 0\nb/4.png 1\na/one.png 1\n")
    with pytest.raises(InputError, match=r"lines 1 and 3: a/one\.png has two classes"):
        found(folder / "list.txt")


@pytest.mark.parametrize("last", ["b/4.png 0.5", "b/4.png 1 2", "b/4.png", "b/4.png l"])
def test_a_wrong_line_is_named(folder, last):
    (folder / "list.txt").write_text("a/one.png 0\n" * 12 + last)
    with pytest.raises(InputError, match="line 13"):
        found(folder / "list.txt")
