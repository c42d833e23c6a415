"""The child process of `embedded`: makes a database, runs the DAG once, and reports to its parent in JSON lines."""

import gc
import json
import logging
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.errors import TrainshedError
from trainshed.orchestration import cancellation
from trainshed.orchestration.local.embedded import JOB_FILE, Job
from trainshed.store import Location
from trainshed.system.logs import verbose

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context


def _home() -> Path:
    return Path(os.environ["AIRFLOW_HOME"])


def job_dag() -> "DAG":
    from airflow.sdk import DAG

    from trainshed.orchestration.dag import pipeline_dag
    from trainshed.orchestration.planner import Pipeline
    from trainshed.orchestration.task_graph import add_prediction_tasks

    job = Job.model_validate_json((_home() / JOB_FILE).read_bytes())
    if job.prediction is None:
        return pipeline_dag(Pipeline(job.recipe, (job.target,), Location(job.store), job.workers, job.run_id))
    asked = {"templated": {}, "fixed": job.prediction.model_dump(mode="json"), "name": job.run_id}
    with DAG(f"trainshed_{job.recipe.name}") as dag:
        add_prediction_tasks(job.target, True, store=Location(job.store), workers=job.workers, **asked)
    return dag


class _ParentReporter(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        # The parent reads to the end of the pipe, so nothing that we start may hold it open.
        os.set_inheritable(descriptor, False)
        self._pipe = open(descriptor, "w", encoding="utf-8", closefd=False)  # noqa: SIM115 - open until exit
        self._writing = threading.RLock()
        self._has_failed = False

    def report(self, **message: Any) -> None:
        # The teardown must go on when the parent is gone.
        with self._writing, suppress(OSError):
            self._pipe.write(json.dumps(message) + "\n")
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.report(level=record.levelno, message=record.getMessage())

    def planned(self, context: "Context") -> None:
        from trainshed.orchestration.task_context import handle_in

        self.report(handle=handle_in(context).model_dump(mode="json"))

    def failed(self, context: "Context") -> None:
        from trainshed.orchestration.task_context import VERDICT

        # After another task's failure, the verdict only repeats it.
        if self._has_failed and context["ti"].task_id == VERDICT:
            return
        self._has_failed = True
        raised = context.get("exception")
        error = getattr(raised, "error", raised)
        if isinstance(error, TrainshedError):
            self.report(exit_status=error.exit_status, error=str(error))
        else:
            advice = "Set TRAINSHED_VERBOSE=1 to see Airflow's log."
            self.report(exit_status=1, error=f"The task '{context['ti'].task_id}' failed: {error!r}. {advice}")


def _stop_when_closed(lifeline: int) -> None:
    os.read(lifeline, 1)
    cancellation.request()


def main(lifeline: int, reports: int) -> None:
    parent, parent_id = _ParentReporter(reports), os.getppid()
    signal.signal(signal.SIGINT, cancellation.on_interrupt)
    threading.Thread(target=_stop_when_closed, args=(lifeline,), daemon=True).start()

    # Starting Airflow makes many objects and frees few, and looking for garbage among them costs a second.
    gc.disable()
    from airflow.utils.db import initdb

    from trainshed.orchestration.task_context import PLAN

    initdb()
    logger = logging.getLogger("trainshed")
    logger.handlers, logger.propagate, logger.disabled = [parent], False, False
    logger.setLevel(logging.DEBUG if verbose() else logging.INFO)
    dag = job_dag()
    for task in dag.tasks:
        task.on_failure_callback = [parent.failed]
    dag.task_dict[PLAN].on_success_callback = [parent.planned]
    gc.freeze()
    gc.enable()
    parent.report(state=str(dag.test().state))
    if os.getppid() != parent_id:
        shutil.rmtree(_home(), ignore_errors=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    # Airflow takes seconds to unwind its threads and its database, which is about to be deleted.
    os._exit(0)
