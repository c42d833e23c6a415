"""What users do with finished runs: look at them, and predict with them."""

import json
import re
import shlex

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.support.browser import browser_page, needs_chromium
from tests.support.commands import Project, in_process
from tests.support.data import encoded, make_image_folder, pictures
from tests.support.projects import image_recipe, table_recipe
from trainshed.cli.main import app
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import Run

HOSTILE = '<img src=x onerror="console.error(1)">'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A good run on folders of images, one class of which is named in HTML, and a failed one."""
    folder = tmp_path_factory.mktemp("it's [mine]")
    recipe = image_recipe(folder, steps=40, learning_rate=0.03)
    for split, seed in (("train", 0), ("test", 1)):
        recipe["data"][split] = make_image_folder(folder / split, *pictures(60, (8, 8, 3), seed=seed))
        (folder / split / "class0").rename(folder / split / HOSTILE)
    project = Project(folder, **recipe, description="</p><script>console.error(2)</script>")
    project.run("good")
    (folder / "empty.txt").write_text("\n\n")
    project.run("bad", {"data.train": folder / "empty.txt", "data.test": None, "transform": {}, "seed": 5}, status=2)
    return project


def command(project, *arguments):
    return CliRunner().invoke(app, [*arguments, "--store", project.store.uri], catch_exceptions=False).output


def rows_in(folder):
    return [json.loads(line) for part in sorted(folder.glob("part-*")) for line in part.read_text().splitlines()]


def test_runs_show_logs_and_compare(project):
    assert [line.split()[:2] for line in command(project, "runs").splitlines()[1:]] == [
        ["bad", "failed"],
        ["good", "succeeded"],
    ]
    assert re.search(r"accuracy 100.00% \(93.\d+% to 100.00%\) on 60 samples", command(project, "show", "good"))
    assert "empty.txt is empty" in command(project, "show", project.folder("bad").uri)
    assert json.loads(command(project, "show", "good", "--json")) == project.result("good")
    assert "[worker-0] step 40/40" in command(project, "logs", "good", "--follow")
    comparison = command(project, "compare", "good", "bad")
    assert re.search(r"^seed +0 +5$", comparison, re.MULTILINE)
    assert "train.steps" not in comparison
    with pytest.raises(InputError, match="Did you mean 'good'"):
        command(project, "show", "goood")
    with pytest.raises(InputError, match="has failed"):
        command(project, "predict", "bad", "anything")
    with pytest.raises(InputError, match="did not train a language model"):
        command(project, "generate", "good")


def test_plan_predicts_from_a_run(project):
    flags = ["--target=cpu", f"--from-run={project.folder('good')}", "--bandwidth=1mbit"]
    output = CliRunner().invoke(app, ["plan", "digits", *flags], catch_exceptions=False).output
    rows = re.findall(r"^(\d+) +([\d,]+) .* (\d+)% +\$", output, re.MULTILINE)
    assert [(int(workers), batch) for workers, batch, _ in rows] == [(2**n, f"{16 * 2**n:,}") for n in range(7)]
    assert 100 == int(rows[0][2]) > int(rows[1][2]) >= int(rows[-1][2])


def test_predict_scores_loose_images_of_any_size_as_the_published_model_does(project, tmp_path):
    images, labels = pictures(9, (8, 8, 3), seed=7)
    (tmp_path / "new").mkdir()
    for number, image in enumerate(images):
        larger = image.repeat(3, 0).repeat(2, 1)
        (tmp_path / f"new/{number}.PNG").write_bytes(encoded(image if number else larger, mode="RGBA"))
    in_process("predict", project.folder("good"), tmp_path / "new", "--output", tmp_path / "out")
    rows, names = rows_in(tmp_path / "out"), [HOSTILE, "class1", "class2", "class3"]
    assert [(row["SampleID"], row["prediction"]) for row in rows] == [
        (f"new/{number}.PNG", names[label]) for number, label in enumerate(labels)
    ]
    model = keras.saving.load_model((project.folder("good") / "model/model.keras").uri)
    np.testing.assert_allclose([row["probabilities"] for row in rows[1:]], model(images[1:] * 1.0), atol=1e-5)
    assert "never overwritten" in in_process("predict", project.folder("good"), "x", "--output", tmp_path, status=2)


@pytest.mark.slow
def test_a_regression_on_s3_predicts_and_gives_features_without_labels(tmp_path, s3):
    project = Project(tmp_path, s3 / "store", **table_recipe(tmp_path) | {"model": {"builder": "mlp"}})
    project.run("prices", {"train.learning_rate": 0.05})
    table = pq.read_table(tmp_path / "test.parquet")
    pq.write_table(table.select(["side", "y", "x"]), tmp_path / "new.parquet")
    predict = ["predict", "prices", tmp_path / "new.parquet", "--store", project.store, "--workers=1", "--output"]
    in_process(*predict, tmp_path / "out")
    errors = np.array([row["prediction"] for row in rows_in(tmp_path / "out")]) - table["price"].to_numpy()
    assert abs(errors).mean() == pytest.approx(project.result("prices")["test"]["mae"], rel=1e-3)
    assert abs(errors).mean() < 0.2
    in_process(*predict, tmp_path / "features", "--layers=hidden2", "--format=parquet")
    assert np.shape(pq.read_table(tmp_path / "features")["hidden2"].to_pylist()) == (101, 64)


@pytest.mark.extended
@needs_chromium
@pytest.mark.parametrize("run_id", ["good", "bad"])
def test_the_report_opens_offline_without_errors_and_text_stays_text(project, run_id, tmp_path):
    report = (project.folder(run_id) / "report.html").local_path.as_uri()
    with browser_page(offline=True) as (page, errors, requests):
        page.goto(report)
        page.screenshot(path=tmp_path / "report.png", full_page=True)
        assert page.locator("script, img").count() == 0
        assert "<script>console.error(2)</script>" in page.inner_text("body")
        if run_id == "good":
            assert page.locator("#bottleneck").count() == bool(project.result("good")["time"]["summary"])
            assert page.locator("#confusion tr").nth(1).inner_text().split() == ["1", *HOSTILE.split(), "15"]
            assert [page.locator(where).count() for where in ("polyline", "#calibration polyline")] == [4, 1]
        else:
            assert "empty.txt is empty" in page.inner_text("#error")
            assert page.inner_text("h2:has(+ #error)") == "Why it failed"
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        _, _, recipe, *flags = shlex.split(page.inner_text("#command"))
    assert (errors, len(requests)) == ([], 1)
    assert load_recipe(recipe) == Run.open(project.folder(run_id)).recipe
    assert flags[-1] == project.store.uri


@pytest.mark.extended
@needs_chromium
def test_the_report_of_a_short_run_has_curves_one_unit_and_a_colour_for_each_meaning(tmp_path):
    in_process("run", "digits", "--store", tmp_path, "--run-id", "short", "--set", "train.steps=100")
    with browser_page(offline=True) as (page, _, _):
        page.goto((tmp_path / "runs/short/report.html").as_uri())
        page.screenshot(path=tmp_path / "wide.png", full_page=True)
        accuracy = page.locator("figure", has_text="accuracy")
        assert len(accuracy.locator(".train polyline").get_attribute("points").split()) == 20
        assert all(text.endswith("%") for text in accuracy.locator("text[text-anchor=end]").all_text_contents())
        assert accuracy.locator("figcaption").inner_text().replace("■", "").split() == [
            "accuracy",
            "train",
            "validation",
        ]
        assert "test rows" in page.inner_text("h2:has(+ #scores)")
        meanings = ("train", "validation", "compute", "data_wait", "sync", "snapshots")
        colours = {page.eval_on_selector(f".{name}", "each => getComputedStyle(each).color") for name in meanings}
        assert len(colours) == len(meanings)
        page.set_viewport_size({"width": 390, "height": 800})
        page.screenshot(path=tmp_path / "narrow.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
