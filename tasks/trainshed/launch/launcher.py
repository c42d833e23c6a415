"""The interface for starting a run's worker tasks, on Spark or on the ranks of an MPI job."""

import threading
from collections.abc import Callable
from typing import Protocol

from trainshed.launch.worker_task import WorkerTask


class Launcher(Protocol):
    """Runs one WorkerTask for each rank, all at once. Stages get their launcher through `StageContext`.

    Example:
        class LocalLauncher:
            host = bind_host = "127.0.0.1"
            fork_server = None

            def slots(self):
                return os.cpu_count() or 1

            def thread(self, target):
                return threading.Thread(target=target, daemon=True)

            def launch(self, task, workers, description):
                def run(rank):
                    task.run(rank, threads=1, cores=[], gpus=[], disk=None)

                with ThreadPoolExecutor(workers) as pool:
                    list(pool.map(run, range(workers)))

            def cancel(self, task):
                pass  # Each task ends its worker when the driver disconnects.
    """

    host: str
    """The address at which tasks reach the driver."""
    bind_host: str
    """The address on which the driver's control server listens."""
    fork_server: str | None
    """The address of a fork server that the tasks can reach."""

    def slots(self) -> int:
        """Returns how many tasks can run at once. The driver waits until there is a slot for each worker."""

    def thread(self, target: Callable[[], None]) -> threading.Thread:
        """Returns an unstarted thread that runs `target`, and from which `launch` may be called."""

    def launch(self, task: WorkerTask, workers: int, description: str) -> None:
        """Calls `task.run` once for each rank, concurrently, and returns once all the tasks have ended.

        Args:
            task: What to run. It can be pickled or sent as JSON.
            workers: The number of ranks, which count from 0.
            description: A label for the job, such as the one in Spark's UI.
        """

    def cancel(self, task: WorkerTask) -> None:
        """Ends the tasks of a launch that is still running after the driver has disconnected."""
