import pytest

from trainshed.worker.script.progress import Progress, Signs
from trainshed.worker.script.stray_files import StrayFiles, named_places


@pytest.mark.parametrize(
    ("signs", "last"),
    [
        (lambda second: Signs(second, second, second * 0.9, None), 999),
        (lambda second: Signs(0, 0, 0, second // 5), 995),
        (lambda second: Signs(second, second, second * 0.01, None), 59),
        (lambda second: Signs(second, 0, second, None), 59),
        (lambda second: Signs(second, second, min(second, 200), None), 259),
    ],
    ids=["computes", "writes files", "waits and counts", "spins and repeats", "hangs later"],
)
def test_printing_alone_counts_as_progress_only_for_a_while(signs, last):
    progress = Progress(10, 0, signs(0))
    assert [second for second in range(1, 1000) if progress.is_made(second, signs(second))][-1] == last


def test_what_changes_in_a_place_that_the_script_names_is_found(tmp_path):
    code, out = tmp_path / "script/code", tmp_path / "out"
    for folder in (code, out):
        folder.mkdir(parents=True)
    (code / "train.py").write_text(f'save("{tmp_path}/model.keras", "/", "/tmp", "/dev/null", "a/b")')
    (out / "data.csv").write_text("read only")
    places = named_places(code, ["--epochs", "3", f"--out={out}"])
    assert places == {tmp_path / "model.keras", out}
    strays, written = StrayFiles(code, places), [tmp_path / "model.keras", out / "a.txt", code / "b", code.parent / "c"]
    for file in (*written, code / ".netrc"):
        file.write_text("new")
    assert set(strays.changed().values()) == set(written)
