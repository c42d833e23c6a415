"""What starts a run's worker tasks: Spark, or the ranks of an MPI job."""

import threading
from collections.abc import Callable
from typing import Protocol

from trainshed.launch.worker_task import WorkerTask


class Launcher(Protocol):
    host: str
    """How tasks reach the driver."""
    bind_host: str

    def slots(self) -> int: ...

    def thread(self, target: Callable[[], None]) -> threading.Thread:
        """One from which `launch` may be called."""

    def launch(self, task: WorkerTask, workers: int, description: str) -> None:
        """Returns once all the tasks have ended."""

    def cancel(self, task: WorkerTask) -> None: ...
