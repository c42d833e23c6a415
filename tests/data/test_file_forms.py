"""Every kind of text file in every way that people save it, and paths as they type them."""

import gzip
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.caffe import probes
from tests.support.data import make_idx, make_lmdb, pictures, read_images
from trainshed.caffe.graph.solver import read_solver
from trainshed.config.bare_words import coerce_scalar
from trainshed.config.data import Data, Text
from trainshed.config.yaml_io import read_yaml
from trainshed.data.catalog import catalog_inputs
from trainshed.data.corpus.parts import split_sentences
from trainshed.data.corpus.vocabulary import from_file
from trainshed.data.files.discovery import find_files
from trainshed.data.formats import find_source
from trainshed.data.readers.idx import IdxPair
from trainshed.data.readers.lmdb import key_ranges
from trainshed.data.readers.text import TextPiece
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.store import Location

FORMS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, high byte first": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def source_of(path, kind="auto"):
    return find_source("data", (str(path),), Data(train=(str(path),), format=kind), is_table=False)


def file_at(path):
    return find_files("data", [str(path)])[0]


def words(path):
    return split_sentences(b"".join(TextPiece(file_at(path)).blocks()), lowercase=False).to_pylist()


def labels(path):
    for name in ("café.jpg", "b.PNG"):
        path.with_name(name).write_bytes(b"x")
    return [file.listed for file in source_of(path).files]


def solver(path):
    path.with_name("café.prototxt").write_text(probes.PLAIN)
    read = read_solver(Location(str(path)), lambda written: written)
    return list(read.builder_args()["nets"]), read.settings.base_lr


KINDS = {
    "text": ("the café opens\nat nine\n", words, [["the", "café", "opens"], ["at", "nine"]]),
    "vocabulary": ("the 9\ncafé 2\n", lambda path: from_file(file_at(path), Text(), None)[2:], ["the", "café"]),
    "label list": ("café.jpg 1\nb.PNG 0\n", labels, [("café.jpg", 1), ("b.PNG", 0)]),
    "prototxt": ('net: "café.prototxt"\nbase_lr: 0.5\nlr_policy: "fixed"\n', solver, (["café.prototxt"], 0.5)),
    "YAML": ("name: café\nrate: 1e-3\n", lambda path: coerce_scalar(read_yaml(path)), {"name": "café", "rate": 0.001}),
}


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, form) for kind in KINDS for form in FORMS if form != "gzip" or kind not in ("prototxt", "YAML")],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, kind, form):
    text, read, expected = KINDS[kind]
    (tmp_path / "file.txt").write_bytes(FORMS[form](text))
    assert read(tmp_path / "file.txt") == expected


@pytest.mark.parametrize("kind", ["text", "vocabulary", "prototxt", "YAML"])
def test_a_code_page_is_never_guessed(tmp_path, kind):
    text, read, _ = KINDS[kind]
    (tmp_path / "file.txt").write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match=r"file\.txt, line [12] is not UTF-8: it has the byte 0xe9\. Save"):
        read(tmp_path / "file.txt")


@pytest.mark.parametrize("typed", ["{}", "{}/", "{}/data.mdb", "~/my données [v2]", "file://{}"])
def test_an_lmdb_is_found_however_its_path_is_typed(tmp_path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(tmp_path))
    images, classes = pictures(6)
    folder = make_lmdb(tmp_path / "my données [v2]", images, classes)
    for stray in ("_SUCCESS", ".DS_Store"):
        (folder / stray).write_bytes(b"x")
    for path in (folder / "data.mdb", folder):
        path.chmod(0o555)
    data = load_recipe("digits", {"data.train": typed.format(folder), "data.test": None}).data
    (file,) = catalog_inputs(data).splits["train"].files
    read = [pixels for pixels, _ in read_images(key_ranges(file, 2**20, tmp_path), tmp_path)]
    np.testing.assert_array_equal(read, images)
    assert not (folder / "lock.mdb").exists()


def test_s3a_is_s3(s3):
    (s3 / "a.txt").write(b"some words\n")
    data = load_recipe("python-docs", {"data.train": f"{s3}/".replace("s3://", "s3a://")}).data
    assert [file.uri for file in catalog_inputs(data).splits["train"].files] == [f"{s3}/a.txt"]


@given(shape=st.tuples(*[st.integers(1, 5)] * 3), cut=st.integers(0, 40))
def test_an_idx_file_is_read_whole_or_refused(tmp_path, shape, cut):
    images, classes = pictures(shape[0], (*shape[1:], 1))
    path = make_idx(tmp_path, images, classes)
    content = gzip.decompress(path.read_bytes())
    path.write_bytes(content[: max(1, len(content) - cut)])
    pieces = [IdxPair(source_of(path, "idx").files[0], 0)]
    if cut:
        with pytest.raises(InputError, match=r"cut short|not an IDX file"):
            read_images(pieces, tmp_path)
    else:
        assert [(pixels.tolist(), label) for pixels, label in read_images(pieces, tmp_path)] == list(
            zip(images.tolist(), classes, strict=True)
        )


@given(st.dictionaries(st.from_regex(r"[a-cé][a-c 1é\[]{0,6}\.jpg", fullmatch=True), st.integers(0, 999), min_size=1))
def test_a_label_list_gives_back_its_names_and_labels(tmp_path, entries):
    for name in entries:
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "list.txt").write_text("".join(f"{name} {label}\n" for name, label in entries.items()))
    found = source_of(tmp_path / "list.txt").files
    assert [file.listed for file in found] == list(entries.items())
