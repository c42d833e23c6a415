"""A Launcher without Spark. Its workers are real processes, forked from a server that has imported TensorFlow once."""

import multiprocessing
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest import mock

from trainshed.system.processes import usable_cores
from trainshed.system.worker_environment import worker_environment

PRELOADED = ["trainshed.training.loop", "trainshed.worker.predict", "trainshed.worker.__main__", "boto3"]
PRELOADED += ["trainshed.worker.evaluate", "sklearn.ensemble"]


@cache
def fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    # TensorFlow reads some of these when it is imported.
    with mock.patch.dict(os.environ, worker_environment(1, [], tempfile.gettempdir())):
        forkserver.ensure_running()
    return context


def _become_worker(events, commands, output, ready, environment):
    from trainshed.worker.__main__ import main

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    for source, descriptor in ((commands, 0), (output, 1), (output, 2)):
        os.dup2(source.fileno(), descriptor)
    sys.argv = ["worker", str(events.fileno())]
    ready.send(None)
    main()


class ForkedWorker:
    """As much of Popen as a worker's task uses."""

    def __init__(self, events, environment, cores):
        context = fork_server()
        (commands, stdin), (stdout, output) = os.pipe(), os.pipe()
        started, ready = context.Pipe()
        theirs = [*map(Connection, (os.dup(events), commands, output)), ready]
        self._process = context.Process(target=_become_worker, args=(*theirs, environment))
        self._process.start()
        for end in theirs:
            end.close()
        # Until it leads its own group, killing that group would miss it.
        started.recv()
        self.pid, self.stdin, self.stdout = self._process.pid, os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        self._waiting, self.has_ended = threading.Lock(), False

    def wait(self):
        with self._waiting:
            self._process.join()
            self.has_ended = True
            return self._process.exitcode


class ForkLauncher:
    host = bind_host = "127.0.0.1"

    def __init__(self, workers):
        self._workers = workers
        self._starting = threading.Lock()
        self._started = []

    def running(self):
        return [worker.pid for worker in self._started if not worker.has_ended]

    def slots(self):
        return self._workers

    def thread(self, target):
        return threading.Thread(target=target, daemon=True)

    def launch(self, task, workers, description):
        threads = max(1, len(usable_cores()) // self._workers)
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda rank: task.run(rank, threads, [], [], None, self._start), range(workers)))

    def _start(self, *arguments):
        with self._starting:
            worker = ForkedWorker(*arguments)
        self._started.append(worker)
        return worker

    def cancel(self, task):
        """Each task ends its worker as soon as the driver hangs up."""
