import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.commands import wait_for
from tests.support.forked_workers import shared_fork_server
from trainshed.launch.fork_server import fork_server, forked_worker
from trainshed.system.processes import usable_cores
from trainshed.system.worker_environment import worker_environment


@pytest.fixture
def fork(tmp_path):
    """Asks a server for a worker, which then waits for its job."""
    pipe = os.pipe()
    yield lambda address, cores=(), **variables: forked_worker(
        address, pipe[1], worker_environment(1, [], str(tmp_path)) | variables, list(cores), 120
    )
    for end in pipe:
        os.close(end)


def test_a_fork_leads_its_group_on_its_cores_and_its_exit_is_reported(fork):
    worker = fork(shared_fork_server(), usable_cores()[-1:])
    assert (os.getpgid(worker.pid), os.sched_getaffinity(worker.pid)) == (worker.pid, {usable_cores()[-1]})
    os.kill(worker.pid, signal.SIGABRT)
    assert worker.wait() == -signal.SIGABRT


def test_a_stopped_fork_is_killed_when_its_task_goes(fork):
    worker = fork(shared_fork_server())
    os.kill(pid := worker.pid, signal.SIGSTOP)
    worker._replies.close()
    wait_for(lambda: not psutil.pid_exists(pid), "the worker to end", 30)


def test_no_fork_stands_in_for_a_process_that_would_start_otherwise(fork):
    assert fork(shared_fork_server(), LD_LIBRARY_PATH="/other") is None
    with fork_server([]) as address:
        pass
    assert fork(address) is None


def test_what_the_server_imports_touches_no_device():
    script = """
import gc
from trainshed.worker.fork_server import PRELOADED, import_for_good
import_for_good(*PRELOADED)
from tensorflow.python.eager import context
assert gc.isenabled() and context.context()._physical_devices is None and not context.context()._initialized
"""
    subprocess.run([sys.executable, "-c", script], check=True)
