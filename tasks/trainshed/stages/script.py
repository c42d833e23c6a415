"""The stages of a run whose training is the user's own script."""

import logging
from pathlib import PurePosixPath

from trainshed.config.metric_names import MODES
from trainshed.config.recipe import Gate, Recipe
from trainshed.errors import InputError, Interrupted
from trainshed.runs.snapshots import Snapshots
from trainshed.runs.stage_results import EvaluateResult, PrepareResult, ScriptResult
from trainshed.stages.context import Compare, StageContext

log = logging.getLogger(__name__)


def check_script(recipe: Recipe) -> None:
    gate = recipe.gate
    if gate and gate.beat_latest and not recipe.has_data:
        raise InputError(
            "gate.beat_latest: a script that reads its own data cannot show that two scores come from the same rows. "
            "Give the recipe a `data` section, or use gate.threshold."
        )
    if gate and recipe.gated_split != "test":
        raise InputError("gate.split: a script's metrics.json holds its test scores only. Remove the key.")
    if gate and gate.mode is None and gate.metric.rpartition("/")[2] not in MODES:
        raise InputError(
            f"gate.metric: nothing says whether '{gate.metric}' is better low or high. Set gate.mode to min or max."
        )
    for name in recipe.model.files:
        if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts or not path.parts:
            raise InputError(f"model.files: '{name}' would lie outside the script's folder. Give it a relative name.")


def prepare_nothing(context: StageContext) -> PrepareResult:
    return PrepareResult(prepared="")


def train(context: StageContext) -> ScriptResult:
    run, snapshots = context.run, Snapshots(context.run.folder)
    newest = snapshots.newest_step()
    restored = f", from checkpoint copy {newest}" if newest else ""
    log.info("Running %s on %d workers%s", PurePosixPath(run.recipe.train.script or "").name, run.workers, restored)
    try:
        chief, *_ = context.run_workers("script", newest, snapshots.newest_step)
    except Interrupted:
        kept = (
            "its last whole checkpoint is kept" if snapshots.committed_steps() else "its script had no checkpoint yet"
        )
        raise Interrupted(f"The run was stopped, and {kept}. Go on with --run-id {run.id}") from None
    finally:
        context.delete_worker_list()
    assert chief.model is not None
    return ScriptResult(steps=0, model_step=0, model=chief.model, test=chief.test)


def evaluate(context: StageContext, compare: Compare = lambda *_: None) -> EvaluateResult:
    """Passes on the model and the scores, since the script has evaluated itself."""
    trained, gate = context.run.result_of(ScriptResult), context.run.recipe.gate
    if gate and gate != Gate() and gate.metric not in (trained.test or {}):
        found = f"It gave {', '.join(trained.test)}." if trained.test else "It gave none."
        raise InputError(
            f"gate.metric: the script gave no score '{gate.metric}'. {found} "
            "Let rank 0 write that score to metrics.json in TRAINSHED_MODEL_DIR."
        )
    evaluated = EvaluateResult(test=trained.test, **dict(trained.model))
    return evaluated.model_copy(update={"comparison": compare(context, None, evaluated)})
