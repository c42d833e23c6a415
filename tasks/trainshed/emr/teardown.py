"""Terminates clusters. Nothing here reads the store, so a broken store cannot keep a cluster alive."""

import logging
import time
from collections.abc import Iterable

from trainshed.emr.client import LIVE_STATES, Document, Emr, Unavailable, created_at
from trainshed.emr.names import LIFETIME_TAG, NAME_PREFIX, RUN_TAG, attempt_in
from trainshed.errors import TrainshedError

log = logging.getLogger(__name__)


def _terminate_each(emr: Emr, clusters: Iterable[Document]) -> list[str]:
    """Terminates the clusters and returns their ids. A failure is raised only after all have been tried."""
    ended, problems = [], []
    for cluster in clusters:
        try:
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


def end_clusters(emr: Emr, run_uri: str, attempt: int, poll_seconds: float, tries: int = 5) -> list[str]:
    """Terminates the run's clusters of this attempt and earlier ones, and returns their ids.

    A later attempt has its own teardown.
    """
    attempts = range(1, attempt + 1)
    ended = _terminate_each(emr, _live_clusters(emr, run_uri, attempts))
    # A request to terminate is accepted even if it will not be carried out, so only the listing counts.
    for _ in range(tries):
        if not (left := _live_clusters(emr, run_uri, attempts)):
            return ended
        time.sleep(poll_seconds / 3)
    names = ", ".join(cluster["Id"] for cluster in left)
    raise Unavailable(f"Cluster {names} is still running. Turn off its termination protection, and terminate it.")


def _has_expired(emr: Emr, listed: Document, now: float) -> bool:
    if not listed["Name"].startswith(NAME_PREFIX):
        return False
    tags = {tag["Key"]: tag.get("Value", "") for tag in emr.cluster(listed["Id"]).get("Tags", [])}
    lifetime = tags.get(LIFETIME_TAG, "")
    return RUN_TAG in tags and lifetime.isdecimal() and now > created_at(listed) + 60 * int(lifetime)


def reap_clusters(emr: Emr, now: float) -> list[str]:
    """Terminates the clusters that have trainshed's name and tags, and have outlived the lifetime in those tags."""
    live = emr.clusters(ClusterStates=LIVE_STATES)
    return _terminate_each(emr, (cluster for cluster in live if _has_expired(emr, cluster, now)))
