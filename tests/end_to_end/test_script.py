"""Runs of `train.script`, with real workers and real script processes."""

import json
import os
import signal

import psutil
import pytest

from tests.support.commands import in_process, wait_for
from tests.support.data import make_lmdb, pictures
from tests.support.scripts import ScriptProject


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_script_gets_its_arguments_and_its_model_and_scores_are_published(tmp_path):
    code = """
        import helper
        seen = [sys.argv[1:], helper.VALUE, Path("conf/a.txt").read_text(), json.loads(os.environ["TF_CONFIG"])]
        (notes / str(rank)).write_text(json.dumps(seen))
        print("hello from", rank)
        (model / "manifest.json").write_text("mine")
        finish(accuracy=float(sys.argv[1]), by_class={"cat": 1}, comment="fine")
    """
    (tmp_path / "helper.py").write_text("VALUE = 7")
    (tmp_path / "a.txt").write_text("settings")
    arguments = ["0.75", "a b", "$HOME; *", "{{ ds }}"]
    gate = {"metric": "accuracy", "beat_latest": True}
    data = {"train": str(make_lmdb(tmp_path / "lmdb", *pictures(20)))}
    project = ScriptProject(
        tmp_path, code, train={"args": arguments}, gate=gate, data=data, model={"files": {"conf/a.txt": "a.txt"}}
    )
    assert "Run one succeeded.\nTest:  accuracy 75.00%, by_class.cat 1.0000\n" in project.run("one").output
    for rank in (0, 1):
        *seen, cluster = json.loads((project.notes / str(rank)).read_text())
        assert seen == [arguments, 7, "settings"]
        assert (cluster["task"], len(set(cluster["cluster"]["worker"]))) == ({"type": "worker", "index": rank}, 2)
        assert f"hello from {rank}" in project.log("one", rank)
    result, model = project.result("one"), project.folder("one") / "model"
    assert (result["test"], result["published"], result["restarts"]) == ({"accuracy": 0.75, "by_class.cat": 1}, True, 0)
    assert ((model / "weights.bin").read(), (model / "script-manifest.json").read()) == (b"rank 0", b"mine")
    assert b"75.00%" in (project.folder("one") / "report.html").read()

    assert "does not beat the 0.75 of run one" in project.run("two", {"train.args": ["0.5"]}).output
    assert not (project.folder("two") / "model").children()
    assert "come from other data" in project.run("other", {"train.args": ["0.9"], "data.holdout": 5}, workers=1).output
    assert json.loads((project.store / "latest" / "recipe.json").read())["run_id"] == "one"
    assert "gave no score 'loss'" in project.run("three", {"gate.metric": "loss"}, status=2).output

    store = f"--store={project.store}"
    assert "accuracy 75.00%" in in_process("runs", store)
    assert "Run one succeeded." in in_process("show", "one", store)
    assert "train.args" in in_process("compare", "one", "two", store)
    assert "nothing to remove" in in_process("clean", store)
    assert "left to the script my-train.py" in in_process("plan", project.recipe, "--target=local")
    assert "not timed" in in_process("plan", project.recipe, "--target=local", "--from-run=one", store, status=2)
    for command in (["predict", "one", "rows.csv"], ["generate", "one"]):
        assert "its model comes from train.script" in in_process(*command, store, status=2)


@pytest.mark.parametrize(
    ("code", "status", "restarts", "messages"),
    [
        ("finish() if rank == 0 else 1 / 0", 1, 1, ["Worker rank 1 ", "status 1", "ZeroDivisionError", "Gave up"]),
        ("finish() if rank else (model / 'metrics.json').write_text('{}')", 1, 0, ["Worker rank 0 ", "wrote no model"]),
        ("finish(loss=float('nan'))", 1, 0, ["gives 'loss' as nan"]),
        ("import argparse; argparse.ArgumentParser().parse_args(['-x'])", 2, 0, ["train.args", "arguments: -x"]),
        # New checkpoints must not buy it restarts for ever.
        pytest.param(
            "(checkpoints / 'a').write_text(str(time.time())); time.sleep(1.6); sys.exit(3)",
            *(1, 1, ["exited with status 3", "Gave up after 1 restarts"]),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["one rank fails", "no model", "not a number", "bad arguments", "saves and fails"],
)
def test_a_run_succeeds_only_if_every_rank_does_and_there_is_a_model(tmp_path, code, status, restarts, messages):
    project = ScriptProject(tmp_path, code, recovery={"restarts": 1})
    project.run("one", status=status)
    result = project.result("one")
    assert (result["status"], result["restarts"], result["steps"]) == ("failed", restarts, 0)
    assert [message for message in messages if message not in result["error"]] == []
    assert not (project.folder("one") / "model").children()


def test_every_rank_gets_the_checkpoint_written_just_before_a_kill_and_no_child_survives(tmp_path, s3):
    code = """
        if (checkpoints / "latest").exists():
            (notes / f"restored-{rank}").write_text((checkpoints / "latest" / "state").read_text())
            finish()
        if rank == 0:
            (checkpoints / "step-5").mkdir()
            (checkpoints / "step-5" / "state").write_text("five")
            (checkpoints / "latest").symlink_to(checkpoints / "step-5")
        children = [
            subprocess.Popen(["sleep", "600"], start_new_session=True),
            subprocess.Popen(["/bin/sleep", "600"], env={}),
        ]
        print("ready")
        (notes / "next").with_suffix(f".{rank}").write_text(json.dumps([os.getpid(), *(c.pid for c in children)]))
        (notes / f"next.{rank}").rename(notes / f"pids-{rank}")
        time.sleep(600)
    """
    project = ScriptProject(tmp_path, code, s3 / "store")
    with project.start("one") as command:
        command.wait_for(lambda: len(list(project.notes.glob("pids-*"))) == 2, "the scripts")
        os.kill(project.workers("one")[1]["pid"], signal.SIGKILL)
        assert "Worker rank 1 " in command.finish().output
    assert [(project.notes / f"restored-{rank}").read_text() for rank in (0, 1)] == ["five", "five"]
    assert project.result("one")["restarts"] == 1
    pids = [pid for file in project.notes.glob("pids-*") for pid in json.loads(file.read_text())]
    wait_for(lambda: all(map(has_ended, pids)), "the scripts' children to end", 10)


@pytest.mark.parametrize(
    "ending",
    [pytest.param("os.kill(os.getpid(), signal.SIGKILL)", marks=pytest.mark.acceptance), "raise OSError('disk full')"],
)
def test_a_half_written_checkpoint_never_replaces_a_whole_one(tmp_path, ending):
    code = f"""
        import atexit
        if rank or (checkpoints / "state").exists():
            finish()
        log = (checkpoints / "train.log").open("w")
        (checkpoints / "state").write_text("whole")
        wait_for(notes / "copied")
        atexit.register(time.sleep, 1.5)
        with (checkpoints / "state").open("w") as file:
            print("ha", file=file, flush=True)
            time.sleep(1.5)
            {ending}
    """
    project = ScriptProject(tmp_path, code)
    with project.start("one") as command:
        command.wait_for(lambda: project.snapshots("one"), "a copy")
        (project.notes / "copied").touch()
        command.finish()
    assert project.result("one")["restarts"] == 1
    assert project.copies("one") == [{"state": b"whole", "train.log": b""}]


def test_old_copies_are_pruned_and_a_damaged_one_is_skipped(tmp_path):
    code = """
        state = checkpoints / "state"
        state.write_text((state.read_text() if state.exists() else "") + sys.argv[1])
        finish()
    """
    project = ScriptProject(tmp_path, code, snapshots={"keep": 2})
    for letter, workers in (("a", 2), ("b", 1), ("c", 2)):
        project.run("one", {"train.args": [letter]}, workers=workers)
    assert project.copies("one") == [{"state": b"ab"}, {"state": b"abc"}]
    (newest,) = (project.folder("one") / "snapshots" / "000000003").matching(r"state-.*\.tar")
    newest.write(b"damaged")
    project.run("one", {"train.args": ["d"]})
    in_process("clean", "--yes", f"--store={project.store}")
    assert project.copies("one") == [{"state": b"abd"}]
    where = [f"--store={project.store}", "--run-id=one"]
    assert "between train.script and a model" in in_process("run", "digits", *where, status=2)


def test_a_rank_that_goes_silent_is_named_with_its_line(tmp_path):
    code = """
        if rank == 1:
            time.sleep(600)
        for _ in range(12):
            print(".", end="")
            time.sleep(0.25)
        finish()
    """
    project = ScriptProject(tmp_path, code, recovery={"stall_seconds": 2, "restarts": 0})
    project.run("one", status=1)
    first, second, *_ = project.result("one")["error"].splitlines()
    assert first.startswith("Worker rank 1 ")
    assert first.endswith(f"went silent in my-train.py, line {project.line_of('sleep(600)')}.")
    assert "recovery.stall_seconds" in second


@pytest.mark.slow
def test_sigterm_keeps_the_last_checkpoint_and_is_no_success(tmp_path):
    code = """
        def save_and_leave(*_):
            (checkpoints / "state").write_text("at the stop")
            finish()

        if (checkpoints / "state").exists():
            finish()
        signal.signal(signal.SIGTERM, save_and_leave)
        (checkpoints / "state").write_text("early")
        time.sleep(600)
    """
    project = ScriptProject(tmp_path, code)
    with project.start("one", spawn=True) as command:
        command.wait_for(lambda: project.snapshots("one"), "a copy")
        command.process.terminate()
        assert "its last whole checkpoint is kept. Go on with --run-id one" in command.finish(1).output
    assert project.copies("one")[-1] == {"state": b"at the stop"}
    assert not (project.folder("one") / "model").children()
    project.run("one")
    assert project.result("one")["published"]


@pytest.mark.acceptance
def test_mlflow_gets_the_arguments_the_scores_and_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    project = ScriptProject(tmp_path, "finish(loss=0.5)", train={"args": {"rate": 0.1}}, mlflow={"experiment": "own"})
    project.run("one")
    client = MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("own").experiment_id])
    assert (tracked.data.params["train.args.rate"], tracked.data.metrics) == ("0.1", {"test/loss": 0.5})
    assert "train.batch_size" not in tracked.data.params
    assert "model/weights.bin" in [file.path for file in client.list_artifacts(tracked.info.run_id, "model")]


def test_what_a_script_saves_into_its_own_folder_is_its_model_or_is_kept(tmp_path):
    code = """
        Path("out").mkdir()
        Path("out/model.keras").write_text(f"rank {rank}")
        if (notes / "fail").exists():
            (model / "half.bin").write_text("half")
            sys.exit(3)
    """
    project = ScriptProject(tmp_path, code, recovery={"restarts": 0})
    project.run("a")
    assert (project.folder("a") / "model/out/model.keras").read() == b"rank 0"
    assert (project.folder("a") / "attempts/0001/files/rank-1/out/model.keras").read() == b"rank 1"
    (project.notes / "fail").touch()
    project.run("b", workers=1, status=1)
    kept = project.folder("b") / "attempts/0001/files/rank-0"
    assert sorted(map(kept.relative, kept.walk())) == ["model/half.bin", "out/model.keras"]


@pytest.mark.slow
def test_a_script_that_hangs_while_it_prints_is_stopped(tmp_path):
    code = """
        for second in range(100_000):
            print("waiting for the data:", second, flush=True)
            time.sleep(0.2)
    """
    project = ScriptProject(tmp_path, code, recovery={"restarts": 0, "stall_seconds": 2})
    assert "prints without computing" in project.run("a", workers=1, status=1).output
