import pytest

from tests.support.data import make_idx, pictures
from trainshed.config.data import Data
from trainshed.data.catalog import catalog_inputs
from trainshed.data.files.discovery import find_files
from trainshed.errors import InputError


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["set [1]"], "a.txt b.csv deep/c.txt"),
        (["set [1]/*.txt"], "a.txt"),
        (["set [1]/**/*.txt"], "a.txt deep/c.txt"),
        (["se*/d??p"], "deep/c.txt"),
        (["set [1]/b.csv", "set [1]/[ab].*"], "b.csv a.txt"),
    ],
)
def test_files_folders_globs_and_lists(store, sources, expected):
    for name in ("a.txt", "b.csv", "deep/c.txt", "_SUCCESS", ".a.txt.crc", "deep/.DS_Store", "_temporary/0/d.txt"):
        (store / "set [1]" / name).write(b"x")
    found = find_files("data.train", [f"{store}/{source}" for source in sources])
    assert [file.uri.removeprefix(f"{store}/set [1]/") for file in found] == expected.split()
    with pytest.raises(InputError, match=r"data.test: .*\*.jpg does not exist, or matches no file"):
        find_files("data.test", [f"{store}/set [1]/*.jpg"])


def test_a_folder_with_the_test_set_in_it_is_not_taken_for_training_data(tmp_path):
    for name in ("train", "t10k"):
        make_idx(tmp_path, *pictures(4), name)
    with pytest.raises(InputError, match="Name the images file itself"):
        catalog_inputs(Data(train=str(tmp_path)))
    (file,) = catalog_inputs(Data(train=f"{tmp_path}/train-*")).splits["train"].files
    assert file.labels.name == "train-labels-idx1-ubyte"


def test_missing_labels_broken_links_wrong_checksums_and_mixed_kinds_are_refused(tmp_path):
    images = make_idx(tmp_path, *pictures(4))
    (tmp_path / "words.txt").write_text("words")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/gone.txt").symlink_to(tmp_path / "nowhere")
    for data, message in (
        (Data(train=str(images), test=f"{tmp_path}/words.txt"), "data.train holds idx but data.test"),
        (Data(train=f"{tmp_path}/links"), "gone.txt is a link to nothing"),
        (Data(train=f"{tmp_path}/words.txt#sha256={'1' * 64}"), "has the SHA-256 checksum"),
        (Data(train="ftp://host/words.txt"), "'ftp://' is not supported"),
    ):
        with pytest.raises(InputError, match=message):
            catalog_inputs(data)
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match=r"labels of .* are missing"):
        catalog_inputs(Data(train=str(images)))
