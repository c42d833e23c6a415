"""The sweeper's task, and the Airflow Variable by which it learns of Regions and connections that only a DAG names."""

import time
from collections.abc import Collection
from typing import Any

from airflow.sdk import BaseOperator, Context, Variable
from airflow.sdk.exceptions import AirflowSkipException

from trainshed.errors import TrainshedError
from trainshed.orchestration.run_handle import EmrAccess
from trainshed.orchestration.task_context import retry_or_fail

_VARIABLE = "trainshed_places"
_REMEMBERED_SECONDS = 30 * 24 * 3600

Place = tuple[str | None, str | None]
"""A Region and a connection."""


def _remembered() -> dict[Place, float]:
    rows = Variable.get(_VARIABLE, default=[], deserialize_json=True)
    return {(region, name): used for region, name, used in rows if used > time.time() - _REMEMBERED_SECONDS}


def remember_for_sweeper(access: EmrAccess | None) -> None:
    if access and not access.cluster_id:
        places = _remembered() | {(access.region, access.connection): time.time()}
        rows = [[*place, used] for place, used in places.items()]
        Variable.set(_VARIABLE, rows, "Where trainshed has made clusters, for its sweeper", serialize_json=True)


class ReapClusters(BaseOperator):
    """Terminates trainshed's expired clusters in one Region, through one connection."""

    def __init__(self, *, access: EmrAccess, all_places_but: Collection[Place] | None = None, **options: Any) -> None:
        """Sets where to search: at `access` and, with `all_places_but`, wherever else runs were planned."""
        super().__init__(**options)
        self.access, self.all_places_but = access, all_places_but

    def execute(self, context: Context) -> list[str]:
        from trainshed.emr.account import NoRegion
        from trainshed.emr.client import Unavailable
        from trainshed.emr.teardown import reap_clusters
        from trainshed.orchestration.emr_hook import connect

        others = [] if self.all_places_but is None else sorted(_remembered().keys() - self.all_places_but, key=str)
        ended, problems = [], []
        for region, connection in [(self.access.region, self.access.connection), *others]:
            access = self.access.model_copy(update={"region": region, "connection": connection})
            try:
                ended += reap_clusters(connect(access).emr, time.time())
            except NoRegion:
                if not others:
                    raise AirflowSkipException("There is no default Region, so no cluster is in it.") from None
            except TrainshedError as error:
                problems.append(str(error))
        with retry_or_fail(context):
            if problems:
                raise Unavailable("\n".join(problems))
        return ended
