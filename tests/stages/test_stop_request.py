import os
import signal
import subprocess
import sys

import pytest

from tests.support.data import make_text
from trainshed.config.target import load_target
from trainshed.errors import StoreError, TrainshedError
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import Outcome
from trainshed.stages.plan import plan_run
from trainshed.stages.runner.spark_submit import _Driver, run_stages
from trainshed.store import Location

UNTIL_ASKED = """
import pathlib, sys, time
for _ in range(100):
    if pathlib.Path(sys.argv[1]).exists():
        sys.exit(1)
    time.sleep(0.02)
"""


@pytest.mark.parametrize(("failed_writes", "status"), [(2, 1), (10**6, 0)], ids=["comes back", "outlasts the stage"])
def test_a_stop_is_not_lost_while_the_store_is_away(tmp_path, monkeypatch, failed_writes, status):
    recipe = load_recipe("python-docs", {"data.train": str(make_text(tmp_path / "a.txt", ["a b"]))})
    run, write = plan_run(recipe, load_target("local"), Location(str(tmp_path / "store")), "run", 1), Location.write
    failures = iter(range(failed_writes))

    def away(location, data, **options):
        if not data and next(failures, None) is not None:
            raise StoreError("away")
        return write(location, data, **options)

    def drive(driver, stages):
        monkeypatch.setattr(Location, "write", away)
        process = subprocess.Popen([sys.executable, "-c", UNTIL_ASKED, driver._lease.stop_request.uri])
        os.kill(os.getpid(), signal.SIGTERM)
        driver._wait(process)
        assert process.returncode == status
        if not status:
            run.record("train", Outcome())
        return status

    monkeypatch.setattr(_Driver, "run", drive)
    with pytest.raises(TrainshedError, match="The run was stopped"):
        run_stages(run, ["train"])
    assert run.outcome("train").exit_status == 1
