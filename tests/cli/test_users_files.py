"""No command deletes or overwrites a file that it cannot show that it wrote."""

import socket
from dataclasses import replace

import pytest

from tests.caffe.harness import CASES
from tests.support.commands import in_process
from tests.support.data import make_text
from trainshed.caffe.caffeonspark_job import CaffeJob
from trainshed.caffe.solver_recipe import SolverRecipe
from trainshed.config.target import load_target
from trainshed.data.catalog import catalog_inputs
from trainshed.data.downloads import SOURCE, copy_into_store
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.rehearsal.rehearse import Report, _keep_copy
from trainshed.runs.receipts import Receipts
from trainshed.runs.result import Result
from trainshed.runs.run import Outcome
from trainshed.runs.snapshots import Progress, Snapshots
from trainshed.runs.stage_results import EvaluateResult, TrainResult
from trainshed.stages.collect import collect
from trainshed.stages.plan import plan_run
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile, write_record

MINE = b"my only copy"
MD5 = "d41d8cd98f00b204e9800998ecf8427e"


def put(folder, *names):
    for name in names:
        (folder / name).write(MINE)
    return dict.fromkeys(names, MINE)


def contents(folder):
    return {folder.relative(file): Location(file.uri).read() for file in folder.walk()}


def plan(store, run_id="first", **overrides):
    return plan_run(load_recipe("python-docs", overrides), load_target("local"), store, run_id, 1)


def train(run, tmp_path, weights=b"weights", model_file="model.keras"):
    """Leaves what the three stages would."""
    Snapshots(run.folder).commit(
        Progress(step=2, workers=1, data="", layers=[]), make_text(tmp_path / "state", ["1"]), Lease(run.folder, 99)
    )
    (run.attempt_folder / "model" / model_file).write(weights)
    evaluated = EvaluateResult(weights_sha256=weights.hex(), model_files=[StoredFile.of(model_file, weights)])
    run.record("prepare", Outcome())
    for result in (TrainResult(steps=2, model_step=2), evaluated):
        run.record(result.stage, Outcome.of(result))
    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return Location(str(folder))


def test_clean_refuses_a_folder_that_is_no_store(here):
    mine = put(here, "downloads/corpus.txt", "prepared/labels.csv", "prepared/2025/a.txt", "runs/board/events")
    assert "is not a store" in in_process("clean", "--store=.", "--yes", status=2)
    assert contents(here) == mine
    assert "nothing to remove" in in_process("clean", "--yes")


@pytest.mark.parametrize(
    "command",
    [
        "clean --yes",
        "run digits",
        "plan digits --target=local",
        "rehearse digits --target=cpu",
        "runs",
        "show first",
        "doctor",
        "airflow",
        "caffe -train -conf solver.prototxt",
    ],
)
def test_an_empty_store_is_refused(here, command):
    assert "--store is empty" in in_process(*command.split(), "--store", "", status=2)
    assert here.children() == []


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(InputError, match="A path is empty"):
        Location.parse("")


def test_clean_removes_only_its_own_files_from_a_store_that_holds_others(store, tmp_path):
    run = train(plan(store), tmp_path)
    collect(run)
    prepared, inputs = f"prepared/{run.attempt.fingerprint}", catalog_inputs(run.recipe.data).splits
    unplanned = catalog_inputs(load_recipe("digits").data).splits["test"].files[0]
    planned, _ = (copy_into_store(file, store, tmp_path).location for file in (inputs["test"].files[0], unplanned))
    # The first release recorded no source, so only the run that planned it vouches for this one.
    (planned.parent / SOURCE).delete()
    put(store, f"{prepared}/train-00000.arrow", f"{prepared}/vocab.txt", "runs/first/scratch/0123456789abcdef/part")
    mine = put(
        store,
        *("downloads/corpus.txt", f"downloads/{MD5}/model.bin", f"downloads/{planned.parent.name}/notes.txt"),
        *("prepared/labels.csv", f"prepared/{MD5}/vocab.txt", f"prepared/{MD5}/manifest.json", f"{prepared}/notes.txt"),
        *("runs/first/snapshots/000000002/notes.txt", "runs/first/snapshots/7/manifest.json"),
        "runs/first/scratch/notes.txt",
    )
    output = in_process("clean", "--store", store, "--keep=0", "--yes")
    places = ("downloads/", "prepared/", "runs/first/snapshots/", "runs/first/scratch/")
    assert {name: data for name, data in contents(store).items() if name.startswith(places)} == mine
    assert f"Leaving {store}/prepared/labels.csv alone" in output
    assert "nothing to remove" in in_process("clean", "--store", store, "--keep=0", "--yes")


@pytest.mark.parametrize("name", ["runs/first", "runs/first/model/weights.h5", "runs/first/run.yaml"])
def test_a_run_does_not_move_into_a_folder_of_the_users(store, name):
    mine = put(store, name)
    with pytest.raises(InputError):
        plan(store)
    assert contents(store) == mine


def test_publishing_again_and_pruning_keep_what_the_user_added(store, tmp_path):
    run = train(plan(store), tmp_path, model_file="outdated.bin")
    collect(run)
    mine = put(run.folder, "model/model.tflite", "snapshots/000000002/notes.txt", "snapshots/000000001/notes.txt")
    assert collect(train(plan(store), tmp_path, b"better")).published
    assert mine.items() <= contents(run.folder).items()
    assert (run.folder / "model").children() == ["manifest.json", "model.keras", "model.tflite"]


def test_a_file_of_the_users_is_not_taken_for_the_latest_pointer(store, tmp_path):
    trained, mine = train(plan(store), tmp_path), put(store / "latest", "python-docs.json")
    with pytest.raises(InputError, match="is not trainshed's"):
        plan(store)
    assert "is not trainshed's" in collect(trained, scheduled=True).error
    assert mine.items() <= contents(store / "latest").items()


@pytest.mark.parametrize(
    ("name", "flags"), [("lmdb/classes.txt", []), ("lmdb/mean.binaryproto", []), ("mean", ["--mean=mean"])]
)
def test_convert_overwrites_nothing(here, name, flags):
    mine = put(here, name)
    assert f"{name} exists already" in in_process("convert", "bundled://digits/test.mdb", "lmdb", *flags, status=2)
    assert contents(here) == mine


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("net.model", "-model net.model"),
        ("output", "-test"),
        ("output/_manifest.json", "-features score"),
        ("output/part-00000-00000.json", "-features score"),
    ],
)
def test_caffe_refuses_to_write_over_the_users_files(here, name, flags):
    mine = put(here, name)
    output = in_process("caffe", "-train", "-conf", CASES / "sgd_inv/solver.prototxt", *flags.split(), status=2)
    assert "holds something other" in output
    assert contents(here) == mine


def test_caffe_replaces_its_own_files_and_leaves_others_beside_them(here, store):
    case, run, out = CASES / "sgd_inv", store / "runs/first", here / "out"
    solver = SolverRecipe.read(Location(str(case / "solver.prototxt")), {})
    job = CaffeJob(solver, True, True, (), None, "json", out / "net", out / "scores", (), None, False, Receipts(store))
    for file in case.glob("caffe_iter_*"):
        (run / "exports" / file.name).upload(file)
    mine = put(out, "caffe_iter_6.caffemodel")
    for step in (6, 12):
        (run / "model/model.caffemodel").upload(weights := case / f"caffe_iter_{step}.caffemodel")
        write_record(run / "result.json", Result(status="succeeded", exit_status=0, workers=1, test={"loss": step}))
        job.deliver(run)
        assert ((out / "net").read(), (out / "scores").read()) == (weights.read_bytes(), b"loss: %d\n" % step)
    assert mine.items() <= contents(out).items()
    assert [file.name for file in out.matching(".*solverstate")] == ["caffe_iter_12.solverstate"]
    mine = put(out, "net")
    with pytest.raises(InputError, match="holds something other"):
        replace(job, test=False).deliver(run)
    assert mine.items() <= contents(out).items()


def test_a_copy_of_a_published_model_may_be_replaced(here, store, tmp_path):
    collect(train(plan(store), tmp_path, b"published"))
    (here / "copy").write(b"published")
    put(here, "mine")
    assert [Receipts(store).is_foreign(here / name) for name in ("copy", "mine", "absent")] == [False, True, False]


def test_a_rehearsal_keeps_what_was_added_to_its_copy_meanwhile(here, tmp_path):
    run = Location(str(tmp_path / "run"))
    kept = put(run, "run.yaml") | put(here, "notes.txt")
    pruned = put(here, "snapshots/000000002/manifest.json")
    _keep_copy(run, here, Report(clusters=[], substituted=[]), list(pruned))
    assert here.children() == sorted([*kept, "rehearsal.json"])


def test_the_ui_leaves_another_airflows_database_alone(here):
    mine = put(here, "airflow/airflow.db")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert "another Airflow's database" in in_process("airflow", "--home=airflow", "--port", port, status=2)
    assert contents(here) == mine
