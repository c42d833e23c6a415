import pytest
from typer.testing import CliRunner

from tests.support.data import make_lmdb, pictures
from tests.support.projects import image_recipe
from trainshed.cli.main import app
from trainshed.config.target import load_target
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.promotion import Latest, move_latest
from trainshed.stages.cleanup import Retention, remove, survey
from trainshed.stages.collect import collect
from trainshed.stages.plan import plan_run
from trainshed.store.lease import hold_lease

UNCLAIMED = f"prepared/{0:032}"


def files_in(folder):
    return {file.uri: file.version for file in folder.walk()}


def clean(project, *flags):
    finished = CliRunner().invoke(app, ["clean", "--store", project.store.uri, *flags], catch_exceptions=False)
    return finished.output


@pytest.fixture
def project(spark, local_project, tmp_path):
    """Three ended runs, each on data of its own, and one that has not ended."""
    project = local_project(**image_recipe(tmp_path, steps=6), snapshots={"every_steps": 2})
    project.data = {}
    for seed, run_id in enumerate(("0-live", "1-old", "2-middle", "3-new")):
        project.data[run_id] = {"data.train": str(make_lmdb(tmp_path / run_id, *pictures(40, seed=seed)))}
        run = project.train(spark, run_id, project.data[run_id]).run
        if run_id != "0-live":
            collect(run)
        (run.scratch / "0123456789abcdef/part").write(b"left by a kill")
    (project.store / UNCLAIMED / "train-00000.arrow").write(b"x")
    (project.store / "prepared" / run.attempt.fingerprint / "manifest.json").copy_to(
        project.store / UNCLAIMED / "manifest.json"
    )
    return project


def test_kept_runs_resume_and_live_ones_are_untouched(spark, project):
    everything, live = files_in(project.store), files_in(project.folder("0-live"))
    listing = clean(project, "--keep=1")
    assert files_in(project.store) == everything
    assert all(words in listing for words in ("1-old/snapshots/000000006", UNCLAIMED, "Leaving 0-live alone"))

    with hold_lease(project.folder("2-middle")):
        clean(project, "--yes")
    assert [project.snapshots(run_id) for run_id in project.data] == [[2, 4, 6], [6], [2, 4, 6], [6]]
    assert len((project.store / "prepared").children()) == 4
    assert not (project.folder("1-old") / "scratch").children()

    move_latest(project.store, "recipe", Latest(run_id="2-middle", model="", weights_sha256="", scores={}))
    clean(project, "--keep=1", "--yes")
    assert [project.snapshots(run_id) for run_id in project.data] == [[2, 4, 6], [], [6], [6]]
    assert files_in(project.folder("0-live")) == live
    assert (project.folder("1-old") / "report.html").is_file()
    prepared = files_in(project.store / "prepared")
    for run_id in ("0-live", "2-middle", "3-new"):
        project.train(spark, run_id, project.data[run_id] | {"train.steps": 8})
        assert [line["step"] for line in project.metrics(run_id)] == list(range(1, 9))
    assert files_in(project.store / "prepared") == prepared
    assert len((project.store / "prepared").children()) == 3


@pytest.mark.slow
def test_what_a_run_needs_that_started_after_the_listing_stays(project):
    nothing = Retention(newest=0)
    leftovers = survey(project.store, nothing).leftovers
    for run_id, data in (("1-old", "1-old"), ("fresh", "2-middle")):
        plan_run(load_recipe(project.recipe, project.data[data]), load_target("local"), project.store, run_id, 1)
    remove(project.store, nothing, leftovers)
    assert [project.snapshots(run_id) for run_id in project.data] == [[2, 4, 6], [2, 4, 6], [], []]
    assert len((project.store / "prepared").children()) == 3
