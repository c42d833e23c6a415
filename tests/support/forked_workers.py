"""A Launcher without Spark. Its workers come from one fork server, which the tests of a process share."""

import atexit
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from trainshed.launch.fork_server import fork_server
from trainshed.launch.worker_task import WorkerTask
from trainshed.system.processes import usable_cores

# The server dies with the thread that started it.
_KEEPER = ThreadPoolExecutor(1)


@cache
def shared_fork_server():
    stack = ExitStack()
    atexit.register(stack.close)
    return _KEEPER.submit(stack.enter_context, fork_server([])).result()


class ForkLauncher:
    host = bind_host = "127.0.0.1"

    def __init__(self, workers):
        self._workers, self._started = workers, []
        self.fork_server = shared_fork_server()

    def running(self):
        return [worker.pid for worker in self._started if worker.returncode is None]

    def slots(self):
        return self._workers

    def thread(self, target):
        return threading.Thread(target=target, daemon=True)

    def launch(self, task, workers, description):
        threads, started = max(1, len(usable_cores()) // self._workers), self._started

        class Watched(WorkerTask):
            def _start(self, *arguments):
                started.append(worker := super()._start(*arguments))
                return worker

        task = Watched(**dict(task) | {"fork_server": self.fork_server})
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda rank: task.run(rank, threads, [], [], None), range(workers)))

    def cancel(self, task):
        """Each task ends its worker as soon as the driver hangs up."""
