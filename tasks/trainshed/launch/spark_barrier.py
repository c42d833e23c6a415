"""Starts a run's worker tasks as a Spark barrier stage."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial

from pyspark import BarrierTaskContext, InheritableThread, SparkContext

from trainshed.launch.worker_task import WorkerTask
from trainshed.runs.run import Run
from trainshed.spark.session import slots, task_scratch
from trainshed.system.processes import usable_cores


class SparkLauncher:
    """A Launcher that runs each worker in a task of one Spark barrier stage."""

    def __init__(self, spark: SparkContext, run: Run) -> None:
        self._spark, settings = spark, spark.getConf()
        self.host = str(settings.get("spark.driver.host"))
        self.bind_host = settings.get("spark.driver.bindAddress") or self.host
        self._workers_here = run.workers if run.target.kind == "local" else None
        self._has_the_machine = str(spark.master).startswith("local")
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
        stage.mapPartitions(partial(_barrier_task, task, self._workers_here, pinned)).collect()

    def cancel(self, task: WorkerTask) -> None:
        self._spark.cancelJobGroup(_group(task))


def _group(task: WorkerTask) -> str:
    """Returns the name of the task's Spark job group.

    Spark shows and logs this name, so the token must not be in it.
    """
    return f"trainshed-{os.getpid()}-{task.driver[1]}"


def _barrier_task(task: WorkerTask, workers_here: int | None, pinned: bool, _: Iterable[int]) -> list[int]:
    context, cores = BarrierTaskContext.get(), usable_cores()
    rank, gpus = context.partitionId(), context.resources().get("gpu")
    threads = max(1, len(cores) // workers_here) if workers_here else context.cpus()
    own = cores[rank * threads :][:threads] if pinned and 1 < (workers_here or 0) <= len(cores) else []
    task.run(rank, threads, own, gpus.addresses if gpus else [], task_scratch())
    return []
