"""Runs the real `trainshed` command, and watches what it leaves behind."""

import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from tests.support.forked_workers import ForkLauncher
from tests.support.spark import shared_spark
from trainshed.cli.main import main
from trainshed.data.shards.arrow_io import read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import TrainshedError
from trainshed.runs.snapshots import Snapshots
from trainshed.stages.context import StageContext, run_stage
from trainshed.stages.runner import spark_submit
from trainshed.stages.runner.spark_submit import _Driver
from trainshed.store import Location

MODELS = Path(__file__).parent / "models"
_MARK = "TRAINSHED_TEST_COMMAND"


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return found


class Command:
    """Every process that it starts inherits a mark, by which they are found even after their parent has died."""

    def __init__(self, *arguments, cwd=None, env=None, program=(sys.executable, "-m", "trainshed")):
        self._mark = uuid.uuid4().hex
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 - lives as long as the object
        self.process = subprocess.Popen(
            [*map(str, program), *map(str, arguments)],
            cwd=cwd,
            # Without SPT_NOENV, Airflow's processes write their titles over their environment, and so over the mark.
            env=os.environ | (env or {}) | {_MARK: self._mark, "SPT_NOENV": "1"},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    @property
    def status(self):
        return self.process.poll()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_MARK) == self._mark and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def wait_for(self, condition, what):
        def met():
            ended = self.status is not None
            found = condition()
            assert found or not ended, f"it ended before {what}:\n{self.output}"
            return found

        return wait_for(met, what)

    def _wait(self, seconds):
        self.process.wait(seconds)

    def finish(self, status=0):
        """Also checks that no process outlives the command."""
        with self:
            self._wait(800)
            assert status is None or self.status == status, self.output
            wait_for(lambda: not self.processes(), "all its processes to end", 30)
        return self


def trainshed(*arguments, status=0, **options):
    return Command(*arguments, **options).finish(status)


def run_stages_here(stages, context):
    from trainshed.stages.runner.spark_driver import STAGES

    shared_spark()
    for stage in stages:
        run_stage(stage, STAGES[stage], context)


class InProcess(Command):
    """The same command in a thread of this process, for tests whose subject is not Spark, Airflow or a signal.

    In place of spark-submit, stages run on the tests' shared Spark, with forked workers. Only one may run at a time.
    """

    def __init__(self, *arguments, cwd=None, env=None):
        self._output, self._status, self._launchers, self._stop = io.StringIO(), None, [], threading.Event()
        self._patches = ExitStack()
        patch = self._patches.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(cwd or ".")
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        patch.setattr(sys, "argv", ["trainshed", *map(str, arguments)])
        patch.setattr(sys, "stdout", self._output)
        patch.setattr(sys, "stderr", self._output)
        patch.setattr(_Driver, "run", lambda driver, stages: self._run_stages(driver._run, stages, driver._lease))
        patch.setattr(spark_submit, "fork_server_for", lambda *_: nullcontext())
        logger = logging.getLogger("trainshed")
        self._patches.callback(logger.setLevel, logger.level)
        for name in ("handlers", "propagate"):
            patch.setattr(logger, name, getattr(logger, name))
        self._thread = threading.Thread(target=self._main, daemon=True)
        self._thread.start()

    def _main(self):
        try:
            main()
        except SystemExit as ended:
            self._status = ended.code or 0
        except BaseException:
            traceback.print_exc(file=self._output)
            self._status = "crashed"

    def _run_stages(self, run, stages, lease):
        self._launchers.append(ForkLauncher(run.workers))
        try:
            run_stages_here(stages, StageContext(self._launchers[-1], run, lease, self._stop))
        except TrainshedError as error:
            return error.exit_status
        return 0

    def __exit__(self, *_):
        self._stop.set()
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self._thread.join(60)
        self._patches.close()

    @property
    def output(self):
        return self._output.getvalue()

    @property
    def status(self):
        return self._status

    def processes(self):
        found = []
        for pid in (pid for launcher in self._launchers for pid in launcher.running()):
            with suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def _wait(self, seconds):
        self._thread.join(seconds)


def in_process(*arguments, status=0, **options):
    """The command's output."""
    return InProcess(*arguments, **options).finish(status).output


def scored_ids(result, split):
    """The `SampleID` of each row that counts in a split's scores."""
    prepared = Prepared.open(Location(result["data"]["prepared"]))
    shards = prepared.manifest.splits[split].shards
    return [each for shard in shards for each in read_table(prepared.folder / shard.name)["SampleID"].to_pylist()]


class Project:
    """A recipe file and a store."""

    def __init__(self, folder, store=None, **recipe):
        self.store = store or Location(str(folder / "store"))
        self.recipe = folder / "recipe.yaml"
        recipe["model"] = {"folder": str(MODELS), **recipe.get("model", {})}
        self.recipe.write_text(yaml.safe_dump(json.loads(json.dumps(recipe, default=str))))

    def start(self, run_id, settings=None, workers=2, extra=(), spawn=False, **options):
        """With `spawn`, the command is a process of its own, and its stages go through spark-submit."""
        overrides = [f"--set={key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]
        where = ["--store", self.store, "--run-id", run_id, *([] if workers is None else ["--workers", workers])]
        return (Command if spawn else InProcess)("run", self.recipe, *where, *overrides, *extra, **options)

    def run(self, run_id, settings=None, status=0, **options):
        return self.start(run_id, settings, **options).finish(status)

    def folder(self, run_id):
        return self.store / "runs" / run_id

    def result(self, run_id):
        return json.loads((self.folder(run_id) / "result.json").read())

    def scored_ids(self, run_id, split):
        return scored_ids(self.result(run_id), split)

    def metrics(self, run_id, split="train"):
        lines = map(json.loads, (self.folder(run_id) / "metrics.jsonl").read().splitlines())
        return [line for line in lines if line["split"] == split]

    def snapshots(self, run_id):
        return Snapshots(self.folder(run_id)).committed_steps()

    def workers(self, run_id):
        with suppress(FileNotFoundError):
            return json.loads((self.folder(run_id) / "workers.json").read())
        return []

    def weights(self, run_id, step=None):
        snapshots = Snapshots(self.folder(run_id))
        snapshot = snapshots.read(self.snapshots(run_id)[-1] if step is None else step)
        arrays = np.load(io.BytesIO((snapshots.folder(snapshot.step) / snapshot.state.name).read()))
        return np.concatenate([arrays[name].ravel() for name in arrays if name.startswith("model/")])
