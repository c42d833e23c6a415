"""Terminates clusters and cancels steps. Nothing here reads the store, so a broken one cannot keep a cluster."""

import logging
import time
from collections.abc import Callable, Iterable

from trainshed.emr.client import LIVE_STATES, UNFINISHED_STEP_STATES, Document, Emr, Unavailable, created_at, state_of
from trainshed.emr.names import LIFETIME_TAG, NAME_PREFIX, RUN_TAG, application_tag, attempt_in, stage_in, stage_name
from trainshed.emr.requests import command_step
from trainshed.errors import TrainshedError

STOP = "stop"
_TRIES = 5
_KILL_APPLICATIONS = (
    'set -o pipefail; yarn application -list -appTags "$1" | '
    "awk '/^ *application_/ {print $1}' | xargs -r yarn application -kill"
)

log = logging.getLogger(__name__)


def _terminate_each(emr: Emr, clusters: Iterable[Document], is_due: Callable[[Document], bool] = bool) -> list[str]:
    """Terminates the clusters and returns their ids. A failure is raised only after all have been tried."""
    ended, problems = [], []
    for cluster in clusters:
        try:
            if not is_due(cluster):
                continue
            emr.terminate(cluster["Id"])
        except TrainshedError as error:
            problems.append(f"Cluster {cluster['Id']} is still running. {error}")
        else:
            log.info("Terminated cluster %s", cluster["Id"])
            ended.append(cluster["Id"])
    if problems:
        raise Unavailable("\n".join(problems))
    return ended


def _live_clusters(emr: Emr, run_uri: str, attempts: range) -> list[Document]:
    try:
        found = emr.clusters(ClusterStates=LIVE_STATES)
    except TrainshedError as error:
        raise Unavailable(f"A cluster of {run_uri} may still be running; look in the EMR console. {error}") from None
    return [cluster for cluster in found if (attempt_in(cluster["Name"], run_uri) or 0) in attempts]


def end_clusters(emr: Emr, run_uri: str, attempt: int, poll_seconds: float) -> list[str]:
    """Terminates the run's clusters of this attempt and earlier ones, and returns their ids.

    A later attempt has its own teardown.
    """
    attempts = range(1, attempt + 1)
    ended = _terminate_each(emr, _live_clusters(emr, run_uri, attempts))
    # A request to terminate is accepted even if it will not be carried out, so only the listing counts.
    for _ in range(_TRIES):
        if not (left := _live_clusters(emr, run_uri, attempts)):
            return ended
        time.sleep(poll_seconds / 3)
    names = ", ".join(cluster["Id"] for cluster in left)
    raise Unavailable(f"Cluster {names} is still running. Turn off its termination protection, and terminate it.")


def cancel_steps(emr: Emr, cluster_id: str, run_uri: str, attempt: int, poll_seconds: float) -> list[str]:
    """Cancels the run's steps of this attempt and earlier ones, on a cluster that lives on, and returns their ids."""

    def unfinished() -> list[Document]:
        steps = [step for step in emr.steps(cluster_id) if state_of(step) in UNFINISHED_STEP_STATES]
        own = [step for step in steps if 0 < (attempt_in(step["Name"], run_uri) or 0) <= attempt]
        return [step for step in own if stage_in(step["Name"]) != STOP]

    if not (steps := unfinished()) or state_of(emr.cluster(cluster_id)) not in LIVE_STATES:
        return []
    # Cancelling a step leaves its YARN application running. This goes first, so that no crash can skip it.
    tags = ",".join(application_tag(run_uri, number) for number in range(1, attempt + 1))
    kill = command_step(stage_name(run_uri, attempt, STOP), ["bash", "-c", _KILL_APPLICATIONS, STOP, tags])
    emr.call("add_job_flow_steps", JobFlowId=cluster_id, Steps=[kill])
    ids = [step["Id"] for step in steps]
    emr.call("cancel_steps", ClusterId=cluster_id, StepIds=ids, StepCancellationOption="TERMINATE_PROCESS")
    for _ in range(_TRIES):
        if not unfinished():
            log.info("Cancelled step %s on cluster %s", ", ".join(ids), cluster_id)
            return ids
        time.sleep(poll_seconds / 3)
    raise Unavailable(f"Step {', '.join(ids)} is still running on cluster {cluster_id}. Cancel it in the EMR console.")


def _has_expired(emr: Emr, listed: Document, now: float) -> bool:
    if not listed["Name"].startswith(NAME_PREFIX):
        return False
    tags = {tag["Key"]: tag.get("Value", "") for tag in emr.cluster(listed["Id"]).get("Tags", [])}
    lifetime = tags.get(LIFETIME_TAG, "")
    return RUN_TAG in tags and lifetime.isdecimal() and now > created_at(listed) + 60 * int(lifetime)


def reap_clusters(emr: Emr, now: float) -> list[str]:
    """Terminates the clusters that have trainshed's name and tags, and have outlived the lifetime in those tags."""
    return _terminate_each(emr, emr.clusters(ClusterStates=LIVE_STATES), lambda each: _has_expired(emr, each, now))
