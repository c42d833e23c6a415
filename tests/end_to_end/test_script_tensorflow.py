"""Scripts that use the real MultiWorkerMirroredStrategy, and the reader of prepared data."""

import json
import os
import re
import signal

import pytest

from tests.support.commands import Command, InProcess
from tests.support.data import make_lmdb, make_text, pictures, sentences
from tests.support.projects import table_recipe
from tests.support.scripts import EXAMPLE, ScriptProject
from trainshed.runs.snapshots import Snapshots
from trainshed.store import Location


def check_went_on_from_a_checkpoint(run):
    result = json.loads((run / "result.json").read_text())
    assert (result["status"], result["published"], result["restarts"]) == ("succeeded", True, 1)
    assert result["test"]["accuracy"] > 0.9
    assert (run / "model" / "model.keras").is_file()
    logs = [(run / "logs" / f"worker-{rank}.log").read_text() for rank in (0, 1)]
    starts = [int(re.findall(r"starting at step (\d+)", log)[-1]) for log in logs]
    assert starts[0] == starts[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "start"), [(1, InProcess), pytest.param(0, Command, marks=pytest.mark.acceptance)])
def test_the_example_goes_on_from_its_checkpoint_after_a_worker_is_killed(tmp_path, victim, start):
    run = tmp_path / "runs" / "one"
    with start(
        "run", EXAMPLE / "recipe.yaml", "--store", tmp_path, "--run-id=one", "--set=train.args.steps=600"
    ) as command:
        command.wait_for(Snapshots(Location(str(run))).committed_steps, "a checkpoint")
        os.kill(json.loads((run / "workers.json").read_text())[victim]["pid"], signal.SIGKILL)
        assert re.search(rf"Worker rank {victim} .* was killed by SIGKILL", command.finish().output)
    check_went_on_from_a_checkpoint(run)


@pytest.mark.extended
@pytest.mark.timeout(2400)
def test_the_example_goes_on_from_its_checkpoint_on_a_new_cluster(tmp_path):
    options = ["--target=gpu", "--store", tmp_path, "--run-id=one", "--set=train.args.steps=600"]
    with Command("rehearse", EXAMPLE / "recipe.yaml", *options, "--fault=lost-cluster", cwd=tmp_path) as command:
        command.process.wait()
        command.finish()
    check_went_on_from_a_checkpoint(run := tmp_path / "runs" / "one")
    assert [cluster["left_running"] for cluster in json.loads((run / "rehearsal.json").read_text())["clusters"]] == [
        False,
        False,
    ]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("time.sleep(600)", r"went silent in my-train\.py, line LINE\."),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "stopped by a signal"),
        ("raise ValueError('a bug')", r"(?s)exited with status 1.*ValueError: a bug"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was killed by SIGKILL"),
    ],
    ids=["hangs", "frozen", "raises", "killed"],
)
def test_the_rank_at_fault_is_named_and_not_the_one_that_waits_for_it(tmp_path, fault, message):
    code = f"""
        import threading
        step = None

        def talk_until_the_first_step():
            while not step:
                print("starting")
                time.sleep(1)

        threading.Thread(target=talk_until_the_first_step).start()
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        total = tf.function(lambda: strategy.reduce("SUM", strategy.run(lambda: tf.identity(1.0)), None))
        for step in range(5):
            print("step", step, float(total()))
            if rank == 1 and step == 2:
                {fault}
        finish()
    """
    project = ScriptProject(tmp_path, code, recovery={"stall_seconds": 20, "restarts": 0})
    project.run("one", status=1)
    error = project.result("one")["error"]
    assert error.startswith("Worker rank 1 "), error
    assert re.search(message.replace("LINE", str(project.line_of(fault))), error), error
    assert not re.search(r"rank 0 .* went silent", error)


READER = """
    from trainshed import prepared_columns, prepared_dataset

    def listed(batches):
        return [{name: array.tolist() for name, array in batch.items()} for batch in batches.as_numpy_iterator()]

    found = {
        "sizes": {name: column.size for name, column in prepared_columns().items()},
        "types": {name: spec.dtype.name for name, spec in prepared_dataset("train", 8).element_spec.items()},
        "train": listed(prepared_dataset("train", 8).take(50)),
        "later": listed(prepared_dataset("train", 8, first_step=11).take(2)),
        "test": listed(prepared_dataset("test", 8)),
    }
    (notes / str(rank)).write_text(json.dumps(found))
    finish()
"""


def read_by_two_workers(folder, data):
    project = ScriptProject(folder, READER, data=json.loads(json.dumps(data, default=str)))
    project.run("one")
    first, second = (json.loads((project.notes / str(rank)).read_text()) for rank in (0, 1))
    assert first["later"] == first["train"][11:13]
    assert first["test"] == second["test"]
    assert first["train"] != second["train"]
    return first, second


@pytest.mark.slow
def test_the_reader_shares_a_table_out_and_gives_each_record_once(tmp_path):
    files = {split: path for split, path in table_recipe(tmp_path)["data"].items() if split in ("train", "test")}
    first, second = read_by_two_workers(
        tmp_path, files | {"label": "dear", "inputs": {"x": "number", "side": "category"}}
    )
    assert (first["sizes"]["dear"], first["types"]["side"], first["types"]["x"]) == (2, "int32", "float32")
    assert {len(batch["x"]) for batch in first["train"]} == {4}
    assert len({x for worker in (first, second) for batch in worker["train"] for (x,) in batch["x"]}) == 400
    assert len({x for batch in first["test"] for (x,) in batch["x"]}) == sum(len(b["x"]) for b in first["test"]) == 101


@pytest.mark.acceptance
def test_the_reader_feeds_the_strategy(tmp_path):
    code = """
        import tensorflow as tf
        from trainshed import prepared_dataset

        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        batches = iter(strategy.distribute_datasets_from_function(lambda _: prepared_dataset("train", 7)))

        def rows(batch):
            return tf.size(batch["label"])

        @tf.function
        def step(batches):
            return strategy.reduce("SUM", strategy.run(rows, (next(batches),)), None)

        finish(rows=sum(int(step(batches)) for _ in range(10)))
    """
    project = ScriptProject(tmp_path, code, data={"train": str(make_lmdb(tmp_path / "train", *pictures(30)))})
    project.run("one")
    assert (project.result("one")["test"], project.result("one")["restarts"]) == ({"rows": 70}, 0)


@pytest.mark.acceptance
def test_the_reader_gives_images_as_pixels(tmp_path):
    data = {split: make_lmdb(tmp_path / split, *pictures(30)) for split in ("train", "test")}
    first, _ = read_by_two_workers(tmp_path, data)
    assert first["types"] == {"image": "uint8", "label": "int32"}
    assert sum(len(batch["label"]) for batch in first["test"]) == 30


@pytest.mark.acceptance
def test_the_reader_gives_text_with_the_next_word_as_its_label(tmp_path):
    data = {split: make_text(tmp_path / f"{split}.txt", sentences(60)) for split in ("train", "test")}
    first, _ = read_by_two_workers(tmp_path, data)
    assert first["types"] == {"tokens": "int32", "label": "int32", "weight": "float32"}
    assert first["train"][0]["tokens"][0][1:] == first["train"][0]["label"][0][:-1]
