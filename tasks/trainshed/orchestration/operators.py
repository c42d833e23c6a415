"""The DAG's tasks. Each imports what it runs only when it runs, to keep parsing fast."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, AssetAlias, BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from trainshed.errors import Interrupted, LeaseError, StoreError, TrainshedError, error_for
from trainshed.orchestration import cancellation
from trainshed.orchestration.links import ClusterLink, LogsLink, ReportLink, remember_cluster, remember_places
from trainshed.orchestration.outputs import log_outputs, outputs_of
from trainshed.orchestration.planner import Pipeline, plan_dag_run
from trainshed.orchestration.run_handle import EmrAccess, RunHandle, Superseded
from trainshed.orchestration.trigger_form import Form, data_in_event, dates_of, in_the_forms_words

if TYPE_CHECKING:
    from trainshed.emr.lifecycle import Lifecycle

PLAN, TERMINATE, COLLECT, VERDICT = "plan", "terminate_cluster", "collect", "verdict"
_ERROR = "error"
# The trigger keeps the deadline itself. This margin matters only where no triggerer runs.
_TRIGGERER_GRACE = timedelta(minutes=10)

log = logging.getLogger(__name__)


class Killed(Interrupted):
    """Raised when Airflow kills the task's process. The task may still be retried."""


class TaskFailed(AirflowFailException):
    """Ends a task for good. It holds the error, and does not chain it, to spare the log a second stack trace."""

    error: Exception


def _group_of(context: Context) -> str:
    """Returns the prefix of the ids of this task's siblings. It is empty in a recipe's own DAG."""
    return "".join(context["ti"].task_id.rpartition(".")[:2])


def pull(context: Context, task: str, key: str = "return_value") -> Any:
    return context["ti"].xcom_pull(task_ids=_group_of(context) + task, key=key)


def handle_in(context: Context) -> RunHandle:
    if (document := pull(context, PLAN)) is None:
        raise AirflowFailException("The task 'plan' has not succeeded in this DAG run. Clear it.")
    return RunHandle.model_validate(document)


def _is_retryable(error: Exception) -> bool:
    from trainshed.emr.client import Refused, Unavailable
    from trainshed.emr.lifecycle import ClusterLost

    if isinstance(error, Superseded):
        return False
    # A stage that is being stopped holds the run's lease for a little longer.
    transient = StoreError | LeaseError | Unavailable | Refused | ClusterLost | Killed
    return isinstance(error, transient) or not isinstance(error, TrainshedError)


@contextmanager
def retry_or_fail(context: Context, handle: RunHandle | None = None, stage: str = "") -> Iterator[None]:
    """Lets Airflow retry only errors that may be transient, and records a stage's final failure."""
    try:
        yield
    except Exception as error:
        task = context["ti"]
        if _is_retryable(error) and task.try_number <= task.max_tries:
            log.warning("%s\nThe task '%s' will be tried again.", error, task.task_id)
            raise
        if handle and not isinstance(error, LeaseError):
            with suppress(TrainshedError):
                handle.record_failure(stage, error)
        failure = TaskFailed(str(error) if _group_of(context) else in_the_forms_words(str(error)))
        failure.error = error
        context["task"].log.error("%s", failure)
        if task.task_id == _group_of(context) + PLAN:
            task.xcom_push(_ERROR, str(error))
        raise failure from None if isinstance(error, TrainshedError) else error


def dates_in(context: Context) -> dict[str, Any]:
    dag_run = context["dag_run"]
    # A run that an Asset started has no logical date, and a manual one need not.
    date = dag_run.logical_date or dag_run.run_after
    return dates_of(date) | {
        "data_interval_start": dag_run.data_interval_start or date,
        "data_interval_end": dag_run.data_interval_end or date,
        "macros": context["macros"],
    }


def dag_run_of(context: Context) -> str:
    """Returns what tells this DAG run, and this group in it, from all others."""
    return f"{context['dag_run'].dag_id}{_group_of(context)} {context['dag_run'].run_id}"


def _form(context: Context) -> Form:
    values: dict[str, Any] = dict(context["params"])
    events = [event for events in context["triggering_asset_events"].values() for event in events]
    for event in sorted(events, key=lambda event: event.timestamp):
        values |= data_in_event(event.extra or {})
    return Form.read(values | (context["dag_run"].conf or {}))


class Plan(BaseOperator):
    """Plans the run, and returns its run handle as the XCom that later tasks read."""

    template_fields = ("form",)

    def __init__(self, *, pipeline: Pipeline, form: dict[str, Any] | None = None, **options: Any) -> None:
        """A task group gives `form`, since the DAG's own params and configuration are its author's."""
        super().__init__(**options)
        self.pipeline, self.form = pipeline, form

    def execute(self, context: Context) -> dict[str, Any]:
        with retry_or_fail(context):
            form, dates = _form(context) if self.form is None else Form.read(self.form), dates_in(context)
            cancellation.check()
            handle = plan_dag_run(self.pipeline, form, dates, dag_run_of(context))
        return handle.model_dump(mode="json")


class Stage(BaseOperator):
    """Runs a stage on the run's target. With `cluster_only`, only gets the stage's cluster ready."""

    operator_extra_links = (ClusterLink(), LogsLink())

    def __init__(self, *, stage: str, deferrable: bool, cluster_only: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.stage, self.deferrable, self.cluster_only = stage, deferrable, cluster_only

    def execute(self, context: Context) -> None:
        handle = handle_in(context)
        remember_places(context, handle)
        with retry_or_fail(context, handle, self.stage):
            cancellation.check()
            if handle.emr:
                self._run_on_emr(context, handle, handle.emr)
            elif not self.cluster_only:
                from trainshed.stages.runner.spark_submit import run_stages

                with cancellation.interruptible():
                    run_stages(handle.open_run(), [self.stage])

    def _run_on_emr(self, context: Context, handle: RunHandle, access: EmrAccess) -> None:
        from trainshed.orchestration.waiting import EmrWait

        lifecycle = _lifecycle(handle, access)
        watch = lifecycle.start_cluster() if self.cluster_only else lifecycle.start_step(self.stage)
        remember_cluster(context, access, watch.cluster_id)
        wait = EmrWait(handle.model_dump(mode="json"), watch.model_dump(mode="json"))
        if self.deferrable:
            timeout = timedelta(seconds=max(watch.deadline - time.time(), 0)) + _TRIGGERER_GRACE
            self.defer(trigger=wait, method_name="conclude", timeout=timeout)
        wait.block()
        lifecycle.conclude(watch)

    def conclude(self, context: Context, event: dict[str, str]) -> None:
        from trainshed.emr.lifecycle import Watch

        handle = handle_in(context)
        with retry_or_fail(context, handle, self.stage):
            cancellation.check()
            _lifecycle(handle, handle.emr or EmrAccess()).conclude(Watch.model_validate_json(event["watch"]))

    def on_kill(self) -> None:
        """Ends the task by raising, from Airflow's signal handler.

        An EMR step keeps running, for the next try to rejoin or the teardown to end.
        """
        raise Killed(f"The task '{self.task_id}' was killed.")


def _lifecycle(handle: RunHandle, access: EmrAccess) -> "Lifecycle":
    from trainshed.emr.lifecycle import Lifecycle
    from trainshed.orchestration.emr_hook import connect

    return Lifecycle(connect(access), handle.open_run(), handle.planned)


class TerminateCluster(BaseOperator):
    """Terminates the run's EMR clusters. Does nothing on other targets."""

    def execute(self, context: Context) -> dict[str, list[str]]:
        handle = handle_in(context)
        if handle.emr is None:
            return {"terminated": []}
        from trainshed.emr.teardown import end_clusters
        from trainshed.orchestration.emr_hook import connect

        with retry_or_fail(context):
            emr = connect(handle.emr)
            return {"terminated": end_clusters(emr, handle.run_uri, handle.attempt, handle.emr.poll_seconds)}


class Collect(BaseOperator):
    """Collects the run's results. Succeeds once result.json is written, even if that reports a failure."""

    operator_extra_links = (ReportLink(), LogsLink())

    def __init__(self, *, announce: AssetAlias | None, **options: Any) -> None:
        # An Asset as the outlet would be updated whenever the task succeeds. An alias lets the task decide.
        super().__init__(outlets=[announce] if announce else [], **options)
        self.announce = announce

    def execute(self, context: Context) -> dict[str, Any]:
        from trainshed.stages.collect import collect

        handle = handle_in(context)
        remember_places(context, handle)
        with retry_or_fail(context):
            run = handle.open_run()
            result = collect(run, scheduled=self.announce is not None)
            outputs = outputs_of(run, result, moves_latest=self.announce is not None)
            log_outputs(self.log, outputs)
            if self.announce and result.published:
                extra = {key: outputs[key] for key in ("run_id", "model", "report", "test", "validation")}
                context["outlet_events"][self.announce].add(Asset(f"trainshed://models/{run.recipe.name}"), extra=extra)
        return outputs


class Verdict(BaseOperator):
    """Fails if the run or any of its other tasks did, and else returns the run's outputs.

    As a leaf, it is what Airflow takes the DAG run's state from. A task group has a second, for later tasks to follow.
    """

    def execute(self, context: Context) -> dict[str, Any]:
        task, group = context["ti"], _group_of(context)
        # Read task states, because a task that was cleared and then skipped still has its last XCom.
        states = task.get_task_states(dag_id=task.dag_id, run_ids=[task.run_id])[task.run_id]
        own = [name for name in sorted(self.get_flat_relative_ids(upstream=True)) if name.startswith(group)]
        unsuccessful = [name.removeprefix(group) for name in own if states[name] != "success"]
        # Marking a queued run as failed also skips `plan`, but then no task has run that could have chosen to.
        if group and states[group + PLAN] == "skipped" and "success" in states.values():
            raise AirflowSkipException("The tasks before this group chose not to train.")
        with retry_or_fail(context):
            if PLAN in unsuccessful:
                cause = pull(context, PLAN, _ERROR) if states[group + PLAN] == "failed" else None
                raise TrainshedError(
                    f"Nothing was run, because the task '{PLAN}' did not succeed. {cause or ''}".strip()
                )
            if TERMINATE in unsuccessful:
                raise TrainshedError(f"The task '{TERMINATE}' failed, so a cluster may still be running.")
            outputs: dict[str, Any] | None = None if COLLECT in unsuccessful else pull(context, COLLECT)
            if outputs is None:
                raise TrainshedError(f"The results were not collected. See the task '{COLLECT}'.")
            if outputs["status"] != "succeeded":
                raise error_for(outputs["exit_status"], outputs["error"])
            if unsuccessful:
                raise TrainshedError(f"Not every task succeeded: {', '.join(unsuccessful)}.")
        log_outputs(self.log, outputs)
        return outputs


class ReapClusters(BaseOperator):
    """The sweeper's task: terminates trainshed's expired clusters in one Region, through one connection."""

    def __init__(self, *, access: EmrAccess, **options: Any) -> None:
        super().__init__(**options)
        self.access = access

    def execute(self, context: Context) -> list[str]:
        from trainshed.emr.teardown import reap_clusters
        from trainshed.orchestration.emr_hook import NoRegion, connect

        try:
            emr = connect(self.access)
        except NoRegion:
            raise AirflowSkipException("There is no default Region, so no cluster can have been made in it.") from None
        with retry_or_fail(context):
            return reap_clusters(emr, time.time())
