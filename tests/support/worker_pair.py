"""Real workers that join once, and then train one run after another."""

import multiprocessing
import os
import socket
import tempfile
import traceback
from contextlib import ExitStack
from functools import cache
from multiprocessing import forkserver
from unittest import mock

from tests.support.local_project import run_loop
from trainshed.errors import InputError
from trainshed.system.worker_environment import worker_environment


@cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["trainshed.training.loop"])
    # TensorFlow reads some of these when it is imported.
    with mock.patch.dict(os.environ, worker_environment(1, [], tempfile.gettempdir())):
        forkserver.ensure_running()
    return context


def _work(connection, rank, peers, shared_memory):
    from trainshed.training.devices import configure_devices
    from trainshed.training.distributed.collectives import Collectives

    collectives = None
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            job = connection.recv().model_copy(update={"rank": rank, "peers": peers, "scratch": scratch, "threads": 1})
            if collectives is None:
                configure_devices(job)
                collectives = Collectives(job, shared_memory)
            try:
                connection.send(run_loop(job, collectives).model.get_weights())
            except InputError as error:
                connection.send(error)
            except Exception:
                connection.send(RuntimeError(traceback.format_exc()))


class WorkerPair:
    def __init__(self, size=2, shared_memory=True, hosts=1):
        self._hosts = hosts
        self._size, self._shared_memory, self._processes = size, shared_memory, []

    def _start(self):
        with ExitStack() as stack:
            servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(self._size)]
            peers = [f"127.0.0.{1 + n % self._hosts}:{each.getsockname()[1]}" for n, each in enumerate(servers)]
        context = _forks()
        self._connections, theirs = zip(*(context.Pipe() for _ in peers), strict=True)
        self._processes = [
            context.Process(target=_work, args=(end, rank, peers, self._shared_memory))
            for rank, end in enumerate(theirs)
        ]
        for process, end in zip(self._processes, theirs, strict=True):
            process.start()
            end.close()

    def train(self, project, spark, run_id, overrides=None):
        """Gives each worker's weights."""
        if not self._processes:
            self._start()
        with project.job(spark, run_id, overrides, workers=self._size) as job:
            for connection in self._connections:
                connection.send(job)
            results = [
                connection.recv() if connection.poll(120) else TimeoutError() for connection in self._connections
            ]
        for error in (result for result in results if isinstance(result, Exception)):
            if not isinstance(error, InputError):
                self.stop()
            raise error
        return results

    def stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._processes = []
