"""A whole run without Airflow, on a target that needs no cluster to be created."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from trainshed.config.recipe import Recipe
from trainshed.config.target import Target
from trainshed.errors import LeaseError, TrainshedError
from trainshed.runs.run import CLUSTER_STAGES, Outcome, Run
from trainshed.stages.collect import collect
from trainshed.stages.plan import make_plan
from trainshed.stages.runner.spark_submit import run_stages
from trainshed.store import Location
from trainshed.store.lease import Lease, hold_lease

log = logging.getLogger(__name__)


def run_directly(
    recipe: Recipe,
    target: Target,
    store: Location,
    run_id: str,
    workers: int,
    execute: Callable[[Run, Sequence[str], Lease], None] = run_stages,
) -> None:
    plan = make_plan(recipe, target, store, run_id, workers)
    with hold_lease(plan.folder) as lease:
        run = plan.begin()
        log.info("Run %s", run.folder)
        try:
            # One Spark application serves all three, which saves starting it twice more.
            execute(run, CLUSTER_STAGES, lease)
        except LeaseError:
            raise
        except TrainshedError as error:
            # The first error says more than a store that fails again while we record it.
            with suppress(TrainshedError):
                if run.outcome("prepare") is None:
                    run.record("prepare", Outcome(exit_status=error.exit_status, error=str(error)))
                collect(run, lease)
            raise
        collect(run, lease).raise_if_failed()
