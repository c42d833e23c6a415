"""Starts a run's worker tasks as a Spark barrier stage."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from pyspark import BarrierTaskContext, InheritableThread, SparkContext

from trainshed.launch.local_gpus import gpus_of
from trainshed.launch.worker_task import WorkerTask
from trainshed.runs.run import Run
from trainshed.spark.session import slots, task_scratch
from trainshed.system.processes import usable_cores


class SparkLauncher:
    """A Launcher that runs each worker in a task of one Spark barrier stage."""

    def __init__(self, spark: SparkContext, run: Run, fork_server: str | None = None) -> None:
        self.fork_server = fork_server
        self._spark, settings = spark, spark.getConf()
        self.host = str(settings.get("spark.driver.host"))
        self.bind_host = settings.get("spark.driver.bindAddress") or self.host
        self._workers_here = run.workers if run.target.kind == "local" else None
        self._has_the_machine = str(spark.master).startswith("local")
        # A local Spark hands out no GPUs.
        self._gpus = gpus_of(run.target)
        self._gpus_freed, self._free_gpus = threading.Condition(), set(self._gpus)
        if self._has_the_machine:
            # A caller's own session names the machine's outer address, on which the workers would then listen too.
            self.host = self.bind_host = "127.0.0.1"

    def slots(self) -> int:
        return slots(self._spark)

    def thread(self, target: Callable[[], None]) -> threading.Thread:
        return InheritableThread(target=target, daemon=True)

    def launch(self, task: WorkerTask, workers: int, description: str) -> None:
        self._spark.setJobGroup(_group(task), description)
        stage = self._spark.parallelize(range(workers), workers).barrier()
        # Workers that wait for each other at every step must never share a core. A sweep's trials have no fixed places.
        pinned = self._has_the_machine and workers == self._workers_here
        with self._own_gpus(workers) as gpus:
            stage.mapPartitions(partial(_barrier_task, task, self._workers_here, pinned, gpus)).collect()

    @contextmanager
    def _own_gpus(self, workers: int) -> Iterator[list[str]]:
        """Yields a GPU for each rank, which no other trial of a sweep has meanwhile. Empty where there are none."""
        wanted = min(workers, len(self._gpus))
        with self._gpus_freed:
            self._gpus_freed.wait_for(lambda: len(self._free_gpus) >= wanted)
            own = [gpu for gpu in self._gpus if gpu in self._free_gpus][:wanted]
            self._free_gpus -= set(own)
        try:
            yield own
        finally:
            with self._gpus_freed:
                self._free_gpus |= set(own)
                self._gpus_freed.notify_all()

    def cancel(self, task: WorkerTask) -> None:
        self._spark.cancelJobGroup(_group(task))


def _group(task: WorkerTask) -> str:
    """Returns the name of the task's Spark job group.

    Spark shows and logs this name, so the token must not be in it.
    """
    return f"trainshed-{os.getpid()}-{task.driver[1]}"


def _barrier_task(
    task: WorkerTask, workers_here: int | None, pinned: bool, local_gpus: list[str], _: Iterable[int]
) -> list[int]:
    context, cores = BarrierTaskContext.get(), usable_cores()
    rank, gpus = context.partitionId(), context.resources().get("gpu")
    threads = max(1, len(cores) // workers_here) if workers_here else context.cpus()
    own = cores[rank * threads :][:threads] if pinned and 1 < (workers_here or 0) <= len(cores) else []
    task.run(rank, threads, own, gpus.addresses if gpus else local_gpus[rank:][:1], task_scratch())
    return []
