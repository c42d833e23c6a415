import gzip
import tarfile
from collections import Counter

import pytest

from tests.support.data import make_text, sentences
from tests.support.preparing import prepare, recipe_of, sentences_of, table_of
from trainshed.errors import InputError
from trainshed.stages.prepare.stage import prepare_data
from trainshed.store import Location


def test_many_pieces_give_what_a_plain_loop_gives(spark, tmp_path):
    lines = sentences(400, words=90)
    text = make_text(tmp_path / "train.txt", lines)
    prepared = prepare(spark, tmp_path, {"data.train": text, "data.vocab_size": 30}, piece_bytes=2500)
    counts = Counter(" ".join(lines).split())
    words = sorted(counts, key=lambda word: (-counts[word], word))[:28]
    assert prepared.vocabulary == ("<unk>", "<eos>", *words)
    expected = [" ".join(word if word in words else "<unk>" for word in line.split()) + " <eos>" for line in lines]
    assert sentences_of(prepared) == expected
    assert table_of(prepared)["SampleID"].to_pylist() == [str(number) for number in range(400)]
    train = prepared.manifest.splits["train"]
    assert len(train.shards) > 3
    assert train.unknown["tokens"] == " ".join(expected).count("<unk>")


def test_files_of_every_kind_in_one_folder(spark, tmp_path):
    folder = tmp_path / "my data [v2]"
    folder.mkdir()
    (folder / "1.txt").write_bytes("\ufeffThe  Café\t\r\n\r\n".encode())
    (folder / "2.txt.gz").write_bytes(gzip.compress("the cafe\u0301 <UNK>".encode("utf-16")))
    (folder / "3.txt").write_bytes("naïve\rthe".encode("utf-16"))
    with tarfile.open(folder / "4.tgz", "w:gz") as archive:
        archive.add(make_text(tmp_path / "inner.txt", ["the end"]), "../inner.txt")
    for clutter in ("_SUCCESS", ".DS_Store"):
        (folder / clutter).write_bytes(b"\0junk")
    prepared = prepare(spark, tmp_path, {"data.train": folder, "data.text": {"lowercase": True, "start": "<s>"}})
    assert prepared.vocabulary == ("<unk>", "<s>", "<eos>", "the", "café", "end", "naïve")
    assert sentences_of(prepared) == [
        f"<s> {line} <eos>" for line in ("the café", "the café <unk>", "naïve", "the", "the end")
    ]


@pytest.mark.parametrize("order", ["source", "shuffled"])
def test_held_out_sentences_stay_out_of_training_and_the_vocabulary(spark, tmp_path, order):
    text = make_text(tmp_path / "train.txt", [f"only{number}" for number in range(100)])
    prepared = prepare(spark, tmp_path, {"data.train": text, "data.holdout": 10, "data.order": order}, piece_bytes=400)
    assert sentences_of(prepared, "validation") == ["<unk> <eos>"] * 10
    ids = [int(i) for split in ("train", "validation") for i in table_of(prepared, split)["SampleID"].to_pylist()]
    assert sorted(ids) == list(range(100))
    assert (ids[:90] == sorted(ids[:90])) == (order == "source")
    assert sentences_of(prepared) == [f"only{number} <eos>" for number in ids[:90]]


def test_output_is_reused_until_something_that_matters_changes(spark, tmp_path):
    text, store = make_text(tmp_path / "train.txt", ["a b b"]), Location(str(tmp_path / "store"))

    def again(overrides=None):
        return prepare_data(spark, recipe_of({"data.train": text} | (overrides or {})), store)

    first, reused = again()
    assert not reused
    text.touch()
    assert again({"seed": 5, "train.batch_size": 7}) == (first, True)
    (first.folder / "train-00000.arrow").write(b"torn")
    assert again() == (first, False)
    make_text(text, ["b a a"])
    changed, reused = again()
    assert (changed.vocabulary[2:], reused) == (("a", "b"), False)
    given, reused = again({"data.vocab": make_text(tmp_path / "vocab.txt", ["b 10", "z 3"])})
    assert (sentences_of(given), reused) == (["b <unk> <unk> <eos>"], False)


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (b" \n\n\t\n", {}, "train.txt is empty"),
        (b"one\ntwo\nthr\0ee\n", {}, "train.txt, line 3 holds a NUL byte"),
        (gzip.compress(b"a b c\n" * 999)[:-9], {}, "train.txt is damaged or cut short"),
        (b"one\ntwo\n", {"data.holdout": 2}, "leaves none to train on"),
    ],
    ids=["blank", "binary", "truncated", "holdout"],
)
def test_bad_text_is_refused_and_leaves_nothing(spark, tmp_path, content, overrides, message):
    (tmp_path / "train.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare(spark, tmp_path, {"data.train": tmp_path / "train.txt"} | overrides)
    assert Location(str(tmp_path / "store")).walk() == []
