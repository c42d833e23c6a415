"""Runs a stage on the run's one cluster.

EMR's listings are the only state: each action checks them first, so any task can be killed and retried.
"""

import logging
import time
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

from pydantic import Field

from trainshed.config.emr_profile import Limits
from trainshed.config.settings import Settings
from trainshed.emr.client import LIVE_STATES, Document, Emr, Refused, Unavailable, created_at, state_of
from trainshed.emr.diagnosis import cluster_cause, reason_code, reason_text, step_cause
from trainshed.emr.log_relay import log_sizes
from trainshed.emr.names import attempt_in
from trainshed.emr.planning import frozen_requests
from trainshed.emr.teardown import end_clusters
from trainshed.errors import InputError, TrainshedError, error_for
from trainshed.runs.run import Run
from trainshed.store import Location

_STARTING = ("STARTING", "BOOTSTRAPPING")
_UNFINISHED = ("PENDING", "RUNNING", "CANCEL_PENDING")
_TRANSIENT_REASONS = ("INSTANCE_FAILURE", "INTERNAL_ERROR", "INSTANCE_FLEET_TIMEOUT")

log = logging.getLogger(__name__)


class ClusterLost(TrainshedError):
    """Raised when a cluster or its nodes are lost through no fault of the job.

    The next try resumes from the last snapshot, on a new cluster.
    """


class Watch(Settings):
    """What a task waits for: its step to end or, without one, the cluster to be ready."""

    cluster_id: str
    step_id: str | None = None
    ready_by: float
    deadline: float
    overdue: str
    """The error message for a missed deadline."""
    log_sizes: dict[str, int] = Field(default_factory=dict)
    """The size of each worker's log when the wait began, so that only new lines are relayed."""

    def progress(self, emr: Emr) -> str | None:
        """Describes what is still being waited for, or returns None once the wait is over."""
        cluster = state_of(emr.cluster(self.cluster_id))
        if cluster in _STARTING:
            return f"Cluster {self.cluster_id} is {cluster.lower()}" if time.time() < self.ready_by else None
        if cluster not in LIVE_STATES or self.step_id is None:
            return None
        step = emr.step(self.cluster_id, self.step_id)
        return f"Step {step['Name']} is {state_of(step).lower()}" if state_of(step) in _UNFINISHED else None


@dataclass(frozen=True)
class Lifecycle:
    """Finds or creates a run's cluster, adds its steps, and explains how they ended."""

    emr: Emr
    run: Run
    since: datetime
    """When the run was planned. Ended clusters from before then are ignored."""

    @property
    def _limits(self) -> Limits:
        return self.run.target.profile.limits

    def start_cluster(self) -> Watch:
        cluster = self._find_or_create_cluster()
        return self._watch(cluster, self._ready_by(cluster), self._too_slow(cluster))

    def start_step(self, stage: str) -> Watch:
        """Adds the stage's step to the cluster, or rejoins it if it is already there.

        A cluster runs each stage once, so whatever became of that step is the stage's result.
        """
        cluster, sizes = self._find_or_create_cluster(), log_sizes(self.run.folder)
        step = next((step for step in self.emr.steps(cluster["Id"]) if step["Name"] == stage), None)
        if step:
            log.info("Rejoined step %s (%s)", stage, step["Id"])
        else:
            step = self._add_step(cluster["Id"], stage)
        hours = self._limits.step_hours or self._limits.lifetime_hours
        overdue = f"The step '{stage}' did not end within {hours:g} hours (emr.limits.step_hours)."
        watch = self._watch(cluster, created_at(step) + hours * 3600, overdue)
        return watch.model_copy(update={"step_id": step["Id"], "log_sizes": sizes})

    def conclude(self, watch: Watch) -> None:
        """Checks the outcome of a wait, and raises unless the step succeeded or the cluster is ready."""
        step = self.emr.step(watch.cluster_id, watch.step_id) if watch.step_id else None
        if step and state_of(step) == "COMPLETED":
            outcome = self.run.outcome(step["Name"])
            if outcome is None or outcome.exit_status:
                raise TrainshedError(f"EMR reports the step '{step['Name']}' as completed, but it recorded no success.")
            return
        if step and state_of(step) not in _UNFINISHED:
            self._explain_step(watch.cluster_id, step)
        cluster = self.emr.cluster(watch.cluster_id)
        if state_of(cluster) not in LIVE_STATES:
            raise self._why_it_ended(cluster)
        starting = state_of(cluster) in _STARTING
        if step or starting:
            too_slow = starting and time.time() >= watch.ready_by
            if not too_slow and time.time() < watch.deadline:
                raise Unavailable(f"The wait on cluster {watch.cluster_id} ended early.")
            # CancelSteps may fail and leaves the YARN application running; only ending the cluster is sure.
            self.emr.terminate(watch.cluster_id)
            overdue = self._too_slow(cluster) if too_slow else watch.overdue
            raise TrainshedError(f"{overdue} It was stopped; the snapshots so far are kept.")

    def _watch(self, cluster: Document, deadline: float, overdue: str) -> Watch:
        deadline, overdue = min((deadline, overdue), (self._end_of_life(cluster), self._too_old(cluster)))
        return Watch(cluster_id=cluster["Id"], ready_by=self._ready_by(cluster), deadline=deadline, overdue=overdue)

    def _ready_by(self, cluster: Document) -> float:
        return created_at(cluster) + self._limits.start_minutes * 60

    def _too_slow(self, cluster: Document) -> str:
        minutes = self._limits.start_minutes
        return f"Cluster {cluster['Id']} was not ready within {minutes:g} minutes (emr.limits.start_minutes)."

    def _end_of_life(self, cluster: Document) -> float:
        return created_at(cluster) + self._limits.lifetime_hours * 3600

    def _too_old(self, cluster: Document) -> str:
        hours = self._limits.lifetime_hours
        return f"Cluster {cluster['Id']} reached its lifetime of {hours:g} hours (emr.limits.lifetime_hours)."

    def _listed(self, **filters: object) -> list[Document]:
        number, uri = self.run.attempt.number, self.run.folder.uri
        return [cluster for cluster in self.emr.clusters(**filters) if attempt_in(cluster["Name"], uri) == number]

    def _find_or_create_cluster(self) -> Document:
        if live := self._listed(ClusterStates=LIVE_STATES):
            # A listing that lagged behind a lost reply can leave two. Only the oldest is ever given steps.
            for twin in live[1:]:
                self._give_up(twin["Id"])
            return live[0]
        history = self._listed(CreatedAfter=self.since)
        ended = [cluster for cluster in history if state_of(cluster) not in LIVE_STATES]
        if len(ended) < len(history):
            return next(cluster for cluster in history if cluster not in ended)
        if ended:
            error = self._why_it_ended(self.emr.cluster(ended[-1]["Id"]))
            if not isinstance(error, ClusterLost):
                raise error
            if len(ended) > self._limits.replacements:
                raise TrainshedError(
                    f"{error}\nThat makes {len(ended)} lost clusters, and emr.limits.replacements allows "
                    f"{self._limits.replacements} new ones. Resume run {self.run.id} later, or on other instances."
                )
            replacement = self._create()
            self.run.record_restart(str(error))
            return replacement
        return self._create()

    def _create(self) -> Document:
        if self.run.attempt.number > 1:
            poll_seconds = self.run.target.profile.poll_seconds
            end_clusters(self.emr, self.run.folder.uri, self.run.attempt.number - 1, poll_seconds)
        try:
            cluster_id = self.emr.call("run_job_flow", **frozen_requests(self.run).job_flow)["JobFlowId"]
        except Refused as error:
            raise InputError(str(error)) from None
        log.info("Created cluster %s", cluster_id)
        return self.emr.cluster(cluster_id)

    def _add_step(self, cluster_id: str, stage: str) -> Document:
        # What a step on an earlier cluster recorded must not be taken for this one's result.
        self.run.forget(stage)
        try:
            reply = self.emr.call(
                "add_job_flow_steps", JobFlowId=cluster_id, Steps=[frozen_requests(self.run).step(stage)]
            )
        except Refused:
            if state_of(cluster := self.emr.cluster(cluster_id)) not in LIVE_STATES:
                raise self._why_it_ended(cluster) from None
            raise
        log.info("Added step %s (%s) to cluster %s", stage, reply["StepIds"][0], cluster_id)
        return self.emr.step(cluster_id, reply["StepIds"][0])

    def _explain_step(self, cluster_id: str, step: Document) -> NoReturn:
        outcome = self.run.outcome(step["Name"])
        recorded = error_for(outcome.exit_status, outcome.error or "") if outcome and outcome.exit_status else None
        if isinstance(recorded, InputError):
            raise recorded
        # A step fails at once when its nodes go, and EMR's account of the nodes follows later.
        time.sleep(self.run.target.profile.poll_seconds)
        cluster = self.emr.cluster(cluster_id)
        if state_of(cluster) not in LIVE_STATES:
            raise self._why_it_ended(cluster)
        if state_of(step) != "CANCELLED" and (lost := self._lost_during(cluster_id, step)):
            self._give_up(cluster_id)
            raise ClusterLost(f"Cluster {cluster_id} lost {len(lost)} of its nodes ({reason_text(lost[0])}).")
        # When YARN ends the application, the driver sees only that Spark is gone.
        if recorded and not str(recorded).startswith("Spark failed"):
            raise recorded
        raise TrainshedError(f"{recorded or ''}\n{step_cause(cluster_id, step, self.run.folder)}".strip())

    def _lost_during(self, cluster_id: str, step: Document) -> list[Document]:
        ends = (
            (node, node["Status"].get("Timeline", {}).get("EndDateTime")) for node in self.emr.lost_nodes(cluster_id)
        )
        return [node for node, end in ends if end is None or end.timestamp() >= created_at(step)]

    def _given_up_marker(self, cluster_id: str) -> Location:
        return self.run.attempt_folder / "given-up" / cluster_id

    def _give_up(self, cluster_id: str) -> None:
        """Terminates a cluster and leaves a marker, so that it counts as lost and can be replaced.

        Without the marker, EMR's report would look like a user's termination, which must end the run.
        """
        self._given_up_marker(cluster_id).write(b"")
        self.emr.terminate(cluster_id)

    def _why_it_ended(self, cluster: Document) -> TrainshedError:
        end = cluster["Status"]["Timeline"].get("EndDateTime")
        if (end.timestamp() if end else time.time()) >= self._end_of_life(cluster):
            return TrainshedError(self._too_old(cluster))
        cause = cluster_cause(cluster, self.run.folder)
        idled = "auto-termination" in reason_text(cluster).lower()
        if reason_code(cluster) in _TRANSIENT_REASONS or idled or self._given_up_marker(cluster["Id"]).is_file():
            return ClusterLost(cause)
        return TrainshedError(cause)
