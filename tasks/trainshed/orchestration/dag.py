"""The DAG factory. docs/airflow.md shows how a DAG file uses it."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, AssetAlias, Param, TriggerRule, chain

from trainshed.bundled import bundled_names
from trainshed.config.data import SPLITS
from trainshed.config.target import Target, load_target, target_names
from trainshed.errors import InputError
from trainshed.orchestration import operators
from trainshed.orchestration.planner import Pipeline
from trainshed.orchestration.run_handle import EmrAccess
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import CLUSTER_STAGES, DEFAULT_STORE
from trainshed.store import Location

STORE_VARIABLE = "TRAINSHED_STORE"
_START = datetime(2025, 1, 1, tzinfo=UTC)
_RETRIES = 3
_TEARDOWN_RETRIES = 10
_LOCAL_RETRY_SECONDS = 10.0

log = logging.getLogger(__name__)


def recipe_dag(
    recipe: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    targets: Iterable[str] | None = None,
    deferrable: bool = True,
    **dag_options: Any,
) -> DAG:
    """Builds the Airflow DAG that trains a recipe, on the recipe's schedule or when triggered.

    Args:
        recipe: The path of a recipe file, or a bundled recipe's name.
        overrides: Recipe keys and their values, as with `--set`.
        targets: What the trigger form offers besides `schedule.target`. The default is `gpu`, `gpu-spot` and `cpu`.
        deferrable: Wait for EMR in the triggerer. Turn it off where none runs.
        dag_options: Passed to Airflow's `DAG`, such as `start_date`, `catchup` or `on_failure_callback`.
            `dagrun_timeout` is refused, because Airflow skips the teardown after it.

    Returns:
        The DAG `trainshed_<name>`, where `<name>` is the recipe's.

    Example:
        In a DAG file beside `news.yaml`. Airflow skips a file that lacks the words "airflow" and "dag".

            # The Airflow DAG of the news model.
            from pathlib import Path

            from trainshed.orchestration.dag import recipe_dag

            recipe_dag(Path(__file__).with_name("news.yaml"), targets=["gpu-spot"])
    """
    loaded = load_recipe(recipe, overrides)
    schedule = loaded.schedule
    names = dict.fromkeys([schedule.target, *(bundled_names("emr_configs") if targets is None else targets)])
    store = Location.parse(schedule.store or os.environ.get(STORE_VARIABLE) or DEFAULT_STORE)
    offered: dict[str, Target] = {}
    for target in map(load_target, names):
        offered.setdefault(target.name, target)
    pipeline = Pipeline(loaded, tuple(offered.values()), store, schedule.workers, deferrable=deferrable)
    return pipeline_dag(pipeline, **dag_options)


def _form(pipeline: Pipeline) -> dict[str, Param]:
    def optional(kind: str, title: str, description: str, section: str, **schema: Any) -> Param:
        return Param(None, type=["null", kind], title=title, description=description, section=section, **schema)

    hint = "A file, folder or glob. Leave it empty for the recipe's."
    names = [target.name for target in pipeline.targets]
    data = {f"{split}_data": optional("string", f"{split.title()} data", hint, "Data") for split in SPLITS}
    steps = optional("integer", "Steps", "The step to stop at. Leave it empty for the recipe's.", "Run", minimum=0)
    return {
        **(data if pipeline.recipe.has_data else {}),
        **({} if pipeline.recipe.train.script else {"steps": steps}),
        "resume": optional("string", "Run to resume", "The id of a run in this DAG's store.", "Run"),
        "workers": Param(pipeline.workers, type="integer", minimum=1, title="Workers", section="Cluster"),
        "target": Param(names[0], type="string", enum=names, title="Target", section="Cluster"),
    }


def pipeline_dag(pipeline: Pipeline, **dag_options: Any) -> DAG:
    if "dagrun_timeout" in dag_options:
        raise InputError("Airflow skips the teardown after a dagrun_timeout. Set emr.limits.lifetime_hours instead.")
    recipe, scheduled = pipeline.recipe, pipeline.run_id is None
    profiles = [target.emr for target in pipeline.targets if target.emr]
    # A lost reply is looked up on the next try, and EMR's listings must have caught up by then.
    delay = timedelta(seconds=max((profile.poll_seconds for profile in profiles), default=_LOCAL_RETRY_SECONDS))
    task_options: dict[str, Any] = {"retries": _RETRIES, "retry_delay": delay}
    teardown_options: dict[str, Any] = task_options | {"retries": _TEARDOWN_RETRIES}
    # A retry is also how a lost cluster is replaced. The lifecycle counts the clusters itself.
    on_cluster: dict[str, Any] = task_options | {
        "retries": _RETRIES + max((profile.limits.replacements + 1 for profile in profiles), default=0),
        "deferrable": pipeline.deferrable,
    }
    trigger = recipe.schedule.cron or [Asset(uri) for uri in recipe.schedule.assets] or None
    defaults: dict[str, Any] = {
        "dag_id": f"trainshed_{recipe.name}",
        "description": recipe.description or None,
        "schedule": trigger if scheduled else None,
        "start_date": _START,
        "catchup": False,
        "max_active_runs": 1,
        "tags": {"trainshed"},
        "params": _form(pipeline),
    }
    with DAG(**defaults | dag_options) as dag:
        # The setup makes nothing that needs tearing down, because Airflow skips the teardown of a failed setup.
        plan = operators.Plan(task_id=operators.PLAN, pipeline=pipeline, **task_options)
        plan.is_setup = True
        create = operators.Stage(task_id="create_cluster", stage=CLUSTER_STAGES[0], cluster_only=True, **on_cluster)
        stages = [operators.Stage(task_id=stage, stage=stage, **on_cluster) for stage in CLUSTER_STAGES]
        terminate = operators.TerminateCluster(task_id=operators.TERMINATE, **teardown_options)
        announce = AssetAlias(f"trainshed_{recipe.name}_model") if scheduled else None
        collect = operators.Collect(task_id=operators.COLLECT, announce=announce, **teardown_options)
        verdict = operators.Verdict(task_id=operators.VERDICT, retries=0)
        chain(plan, create, *stages, [terminate, collect], verdict)
        # Marking a run as failed skips all but the teardowns, and a skipped leaf would turn the run green.
        for task in (terminate, collect, verdict):
            task.as_teardown(setups=plan, on_failure_fail_dagrun=task is verdict)
        # A teardown's default rule would skip the verdict with `plan`, when a queued run is marked as failed.
        verdict.trigger_rule = TriggerRule.ALL_DONE
    return dag


def _valid_targets() -> Iterator[Target]:
    """Yields the known targets, skipping invalid ones, so that one broken file cannot break the sweeper."""
    for name in target_names():
        try:
            yield load_target(name)
        except InputError as error:
            log.warning("The sweeper skips the target '%s': %s", name, error)


def sweeper_dag(targets: Iterable[str] | None = None, **dag_options: Any) -> DAG:
    """Builds the Airflow DAG that terminates trainshed's EMR clusters once they have outlived their lifetime.

    Args:
        targets: The targets whose Regions and connections are searched. The default is every known target.
        dag_options: Passed to Airflow's `DAG`, such as `schedule`, which is every 30 minutes by default.

    Returns:
        The DAG `trainshed_sweeper`, with one task for each pair of Region and connection.

    Example:
        In a DAG file:

            # The Airflow DAG that terminates expired clusters, every hour.
            from trainshed.orchestration.dag import sweeper_dag

            sweeper_dag(["gpu", "gpu-spot"], schedule="0 * * * *")
    """
    profiles = [target.emr for target in (map(load_target, targets) if targets else _valid_targets()) if target.emr]
    places = {(profile.region, profile.connection): EmrAccess.of(profile) for profile in profiles}
    defaults: dict[str, Any] = {
        "dag_id": "trainshed_sweeper",
        "description": "Ends trainshed's own EMR clusters once they have outlived their lifetime",
        "schedule": "*/30 * * * *",
        "start_date": _START,
        "catchup": False,
        "max_active_runs": 1,
        "tags": {"trainshed"},
    }
    with DAG(**defaults | dag_options) as dag:
        for place, access in places.items():
            name = "_".join(["sweep", *filter(None, place)])
            operators.ReapClusters(task_id=name, access=access, retries=_RETRIES, retry_delay=access.poll_seconds)
    return dag
