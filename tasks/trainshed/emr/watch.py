"""What a task waits for on EMR."""

import time
from typing import Literal

from pydantic import Field

from trainshed.config.settings import Settings
from trainshed.emr.client import LIVE_STATES, UNFINISHED_STEP_STATES, Emr, state_of
from trainshed.errors import TrainshedError

STARTING_STATES = ("STARTING", "BOOTSTRAPPING")


class StartAgain(TrainshedError):
    """Raised when a wait is over, and the stage has yet to be started."""


class ClusterLost(StartAgain):
    """Raised when a cluster or its nodes are lost, or never come, through no fault of the job."""


class Supply(Settings):
    """How many nodes a new cluster must have been given, and by when."""

    nodes: int
    by: float


class Watch(Settings):
    """A wait for a step to end or, without one, for the cluster to be ready. `awaits` names another."""

    cluster_id: str
    step_id: str | None = None
    ready_by: float
    deadline: float
    overdue: str
    """The error message for a missed deadline."""
    log_sizes: dict[str, int] = Field(default_factory=dict)
    """The size of each worker's log when the wait began, so that only new lines are relayed."""
    supply: Supply | None = Field(None, exclude_if=lambda value: value is None)
    awaits: Literal["termination", "lost nodes"] | None = Field(None, exclude_if=lambda value: value is None)

    def progress(self, emr: Emr) -> str | None:
        """Describes what is still being waited for, or returns None once the wait is over."""
        cluster = state_of(emr.cluster(self.cluster_id))
        if self.awaits == "termination":
            return f"Cluster {self.cluster_id} is terminating" if cluster == "TERMINATING" else None
        if cluster not in LIVE_STATES:
            return None
        step = emr.step(self.cluster_id, self.step_id) if self.step_id else None
        if step and state_of(step) not in UNFINISHED_STEP_STATES:
            waits = self.awaits == "lost nodes" and not emr.nodes_lost_during(self.cluster_id, step)
            return f"Step {step['Name']} has failed. Waiting to hear whether a node was lost" if waits else None
        if self.supply and (missing := self.missing_nodes(emr)):
            return f"Cluster {self.cluster_id} waits for {missing} nodes" if time.time() < self.supply.by else None
        if cluster in STARTING_STATES:
            return f"Cluster {self.cluster_id} is {cluster.lower()}" if time.time() < self.ready_by else None
        return f"Step {step['Name']} is {state_of(step).lower()}" if step else None

    def missing_nodes(self, emr: Emr) -> int:
        """Counts the nodes that EC2 has yet to supply. A cluster's state is ready before it has its task nodes."""
        if self.supply is None:
            return 0
        given = [node for node in emr.nodes(self.cluster_id) if state_of(node) != "AWAITING_FULFILLMENT"]
        return max(self.supply.nodes - len(given), 0)
