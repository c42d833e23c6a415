"""The names and tags by which a cluster is found again. Listings show no tags, so the name identifies the run."""

import hashlib

NAME_PREFIX = "trainshed "
RUN_TAG = "trainshed:run"
LIFETIME_TAG = "trainshed:lifetime-minutes"


def _stem(run_uri: str) -> str:
    # Two stores may each hold a run of the same id.
    return f"{NAME_PREFIX}{run_uri.rsplit('/', 1)[-1]} {hashlib.sha256(run_uri.encode()).hexdigest()[:10]} attempt "


def cluster_name(run_uri: str, attempt: int) -> str:
    return f"{_stem(run_uri)}{attempt}"


def attempt_in(name: str, run_uri: str) -> int | None:
    """Returns the attempt number in a cluster's name, or None if the cluster does not belong to this run."""
    number = name.removeprefix(_stem(run_uri))
    return int(number) if number != name and number.isdecimal() else None
