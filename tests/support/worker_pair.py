"""Two real workers that join once, and then train one run after another."""

import socket
import tempfile
import traceback

from tests.support.forked_workers import fork_server
from tests.support.local_project import run_loop
from trainshed.errors import InputError


def _work(connection, rank, peers):
    from trainshed.training.devices import configure_devices
    from trainshed.training.distributed.collectives import Collectives

    collectives = None
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            job = connection.recv().model_copy(update={"rank": rank, "peers": peers, "scratch": scratch, "threads": 1})
            if collectives is None:
                configure_devices(job)
                collectives = Collectives(job, shared_memory=True)
            try:
                connection.send(run_loop(job, collectives).model.get_weights())
            except InputError as error:
                connection.send(error)
            except Exception:
                connection.send(RuntimeError(traceback.format_exc()))


class WorkerPair:
    def __init__(self):
        self._processes = []

    def _start(self):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            peers = [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]
        context = fork_server()
        self._connections, theirs = zip(context.Pipe(), context.Pipe(), strict=True)
        self._processes = [context.Process(target=_work, args=(end, rank, peers)) for rank, end in enumerate(theirs)]
        for process, end in zip(self._processes, theirs, strict=True):
            process.start()
            end.close()

    def train(self, project, spark, run_id, overrides=None):
        """Gives each worker's weights."""
        if not self._processes:
            self._start()
        with project.job(spark, run_id, overrides, workers=2) as job:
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
