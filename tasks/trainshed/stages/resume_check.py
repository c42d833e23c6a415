"""Decides whether a new attempt may go on from an earlier one's snapshots."""

import difflib
from collections.abc import Iterator

from trainshed.config.code_changes import changed_files
from trainshed.config.code_refs import INSTALLED_CODE, PICKLED_FILE
from trainshed.config.recipe import LEFT_TO_COMPILE, Recipe
from trainshed.config.secret_check import is_secret
from trainshed.config.settings import flatten
from trainshed.data.loader.epochs import last_step
from trainshed.data.plan import slices_to_keep
from trainshed.data.shards.prepared import DATA_PROFILE, EXAMPLES, Manifest
from trainshed.errors import InputError
from trainshed.runs.run import Attempt, Run
from trainshed.runs.snapshots import Snapshots
from trainshed.stages.starting_model import with_version
from trainshed.store.records import read_record

# Keys that may change on a resume, since they leave the arithmetic alone.
# Inputs are compared by their files, so their paths may change.
_FREE_KEYS = (
    *("name", "description", "schedule", "requirements", "snapshots", "recovery", "model.folder", "model.files"),
    *("features", "train.worker_batch_size", "train.scoring_batch_size", "train.validation_batches"),
    *("train.steps", "train.epochs", "train.log_every", "train.validate_every", "train.patience"),
    # A script's arguments are how it is told to train for longer.
    *("train.init_from", "train.script", "train.args"),
    # Only the evaluate stage reads it. What it does to the prepared data is compared separately.
    "evaluate",
    *("gate", "mlflow", "export", "train.metrics", "train.callbacks", "data.cache_gib", "sync.shared_memory"),
    # It changes the rounding and the random draws, as another processor may.
    "train.jit",
    *("data.format", "data.encoding", "data.train", "data.validation", "data.test", "data.vocab"),
)
_SHOWN = 10
_WARM_START = " (train.init_from starts one from this run's model)"


def with_earlier_defaults(recipe: Recipe, earlier: Run | None) -> Recipe:
    """Keeps the hold-out and default model that a run began with, and defaults that the stored recipe spells out."""
    if earlier is None or not earlier.has_snapshots():
        return recipe
    before, train = earlier.recipe.train, recipe.train
    is_default = recipe.model.builder is None and not train.script
    if is_default and recipe.model.version is None:
        recipe = with_version(recipe, earlier.recipe.model.version)
    kept = {
        key: getattr(before, key)
        for key in LEFT_TO_COMPILE
        if before.says(key)
        and not train.says(key)
        and (recipe.model.version == 1 or (not is_default and getattr(before, key) == getattr(train, key)))
    }
    recipe = recipe.model_copy(update={"train": train.model_copy(update=kept)})
    if recipe.has_data and recipe.data.holdout is None and earlier.recipe.data.holdout == 0:
        return recipe.model_copy(update={"data": recipe.data.model_copy(update={"holdout": 0.0})})
    return recipe


def check_resume(earlier: Run, attempt: Attempt, code: bytes | None) -> None:
    snapshots = Snapshots(earlier.folder)
    steps = snapshots.committed_steps()
    if not steps:
        # Nothing was trained, so correcting the recipe or the data and trying again loses nothing.
        return
    if bool(earlier.recipe.train.script) != bool(attempt.recipe.train.script):
        raise InputError(f"The run '{earlier.id}' cannot change between train.script and a model. Use a new run id.")
    differences = [*_setting_changes(earlier.attempt, attempt), *_input_changes(earlier.attempt, attempt)]
    if differences:
        listed = "".join(f"\n  {difference}" for difference in differences[:_SHOWN])
        raise InputError(
            f"The run '{earlier.id}' cannot be resumed, because it was trained with other settings or data:{listed}\n"
            f"Undo the change, or use a new run id{'' if attempt.recipe.train.script else _WARM_START}."
        )
    if earlier.attempt.code != attempt.code and not attempt.recipe.recovery.allow_changed_code:
        _refuse_changed_code(earlier, attempt.recipe, code)
    wanted, key = last_step(earlier, attempt.recipe), "train.epochs" if attempt.recipe.train.epochs else "train.steps"
    if wanted is None or not (attempt.recipe.train.epochs or attempt.recipe.train.steps is not None):
        return
    if beyond := next((step for step in reversed(steps) if step > wanted and snapshots.verified(step)), None):
        raise InputError(
            f"The run '{earlier.id}' stands at step {beyond}, beyond {key} ({wanted} steps). "
            f"Raise {key}, or use a new run id."
        )


def _refuse_changed_code(earlier: Run, recipe: Recipe, code: bytes | None) -> None:
    if files := changed_files((earlier.recipe, earlier.code()), (recipe, code)):
        raise InputError(
            f"The run '{earlier.id}' cannot be resumed, because the code of its model or loss has changed: "
            f"{', '.join(files)}\nUndo the change, or use a new run id{_WARM_START}. If the weights still mean the "
            "same, add --allow-changed-code, or set recovery.allow_changed_code."
        )


def _setting_changes(earlier: Attempt, later: Attempt) -> Iterator[str]:
    before, after = (dict(flatten(attempt.recipe.model_dump(mode="json"))) for attempt in (earlier, later))
    for key in before | after:
        is_free = any(f"{key}.".startswith(f"{free}.") for free in _FREE_KEYS)
        # A stored secret is now refused, so the run could not go on with it.
        if before.get(key) != after.get(key) and not is_free and not is_secret(key, str(before.get(key) or "")):
            yield f"{key}: {_change(before.get(key), after.get(key))}"
    if earlier.recipe.holdout != later.recipe.holdout and before.get("data.holdout") == after.get("data.holdout"):
        yield f"data.holdout: {earlier.recipe.holdout:g} -> {later.recipe.holdout:g}, by default"
    if new := set(slices_to_keep(later.recipe)) - set(slices_to_keep(earlier.recipe)):
        yield f"evaluate.slices: the run's prepared data lacks '{min(new)}', which is no input"
    for name in earlier.files | later.files:
        # A function pickles to other bytes in each new Python.
        if earlier.files.get(name) != later.files.get(name) and name != PICKLED_FILE:
            yield f"model.files: '{name}' was changed, added or removed"
    if earlier.data_code != later.data_code and not (later.data_code or "").startswith(INSTALLED_CODE):
        yield "the code of data.prepare, or of a column type, has changed"


def _change(before: object, after: object) -> str:
    if isinstance(before, str) and isinstance(after, str) and "\n" in before:
        lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm="")
        return " ".join([line.strip() for line in lines if not line.startswith(("---", "+++", "@@"))][:_SHOWN])
    return f"{before!r} -> {after!r}"


def _input_changes(earlier: Attempt, later: Attempt) -> list[str]:
    if earlier.inputs_digest == later.inputs_digest:
        return []
    changes = []
    for key in earlier.inputs | later.inputs:
        before, after = ({file.uri: file for file in attempt.inputs.get(key, [])} for attempt in (earlier, later))
        for uri in before | after:
            if uri not in after or uri not in before:
                changes.append(f"{key}: {uri} was {'added' if uri in after else 'removed'}")
            elif before[uri] != after[uri]:
                changes.append(f"{key}: {uri} has changed ({before[uri].size:,} -> {after[uri].size:,} bytes)")
    return changes or [
        "data: the query has changed" if later.recipe.data.queries else "data: files were added, removed or changed"
    ]


def _outline(manifest: Manifest) -> list[object]:
    """Returns what two preparations of the same rows share, even if different releases made them."""
    splits = {name: (split.rows, split.class_counts) for name, split in manifest.splits.items()}
    fields = manifest.data_schema.fields
    columns = [
        (each.type, each.column.shape, each.column.size, each.scaling, each.fitted.get("color")) for each in fields
    ]
    return [splits, columns, [file for file in manifest.files if file.name != EXAMPLES]]


def check_rebuilt(run: Run, rebuilt: Manifest) -> None:
    """Refuses data that was prepared again for a run that has trained, unless it is the same.

    A query need not give the same rows again, and the model in `train.init_from` may have changed.
    """
    trained = read_record(run.folder / DATA_PROFILE, Manifest)
    if trained is None:
        return
    if run.recipe.holdout and not trained.trained_rows:
        raise InputError(
            f"The prepared data of the run '{run.id}' was lost, and this release holds out other rows than the one "
            "that began it. Use a new run id."
        )
    may_differ = run.recipe.data.queries or run.attempt.data_code or trained.data_schema.reads_other_files
    if _outline(trained) != _outline(rebuilt) or (may_differ and trained.splits != rebuilt.splits):
        raise InputError(
            f"The prepared data of the run '{run.id}' was lost, and its sources no longer give the same rows. "
            "Use a new run id (train.init_from starts one from this run's model)."
        )
