"""Runs the real `trainshed` command, and watches what it leaves behind."""

import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from trainshed.cli.main import main
from trainshed.snapshots import Snapshots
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

    def finish(self, status=0):
        """Also checks that no process outlives the command."""
        with self:
            self.process.wait(timeout=800)
            assert status is None or self.status == status, self.output
            wait_for(lambda: not self.processes(), "all its processes to end", 30)
        return self


def trainshed(*arguments, status=0, **options):
    return Command(*arguments, **options).finish(status)


def in_process(*arguments, status=0):
    """The command's output, without the seconds that a new interpreter costs. For commands that start no Spark."""
    output, logger = io.StringIO(), logging.getLogger("trainshed")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
        patch.setattr(sys, "argv", ["trainshed", *map(str, arguments)])
        for name in ("handlers", "propagate", "level"):
            patch.setattr(logger, name, getattr(logger, name))
        with pytest.raises(SystemExit) as ended:
            main()
    assert (ended.value.code or 0) == status, output.getvalue()
    return output.getvalue()


class Project:
    """A recipe file and a store."""

    def __init__(self, folder, store=None, **recipe):
        self.store = store or Location(str(folder / "store"))
        self.recipe = folder / "recipe.yaml"
        recipe["model"] = {"folder": str(MODELS), **recipe["model"]}
        self.recipe.write_text(yaml.safe_dump(json.loads(json.dumps(recipe, default=str))))

    def start(self, run_id, settings=None, workers=2, extra=(), **options):
        overrides = [f"--set={key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]
        where = ["--store", self.store, "--run-id", run_id, "--workers", workers]
        return Command("run", self.recipe, *where, *overrides, *extra, **options)

    def run(self, run_id, settings=None, status=0, **options):
        return self.start(run_id, settings, **options).finish(status)

    def folder(self, run_id):
        return self.store / "runs" / run_id

    def result(self, run_id):
        return json.loads((self.folder(run_id) / "result.json").read())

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
