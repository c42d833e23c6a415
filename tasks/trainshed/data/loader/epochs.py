"""Settles how many steps a run takes, once prepare has counted the data."""

import math
from fractions import Fraction

from trainshed.config.recipe import MOST_STEPS, Recipe, Train
from trainshed.data.loader.default_rule import default_rule
from trainshed.data.shards.prepared import DATA_PROFILE, Manifest
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.store.records import read_record

_VALIDATE_EVERY = 1000


def in_steps(recipe: Recipe, manifest: Manifest) -> Recipe:
    """Returns the recipe with `train.steps`, `train.validate_every` and the default model's rule filled in."""
    train = recipe.train.model_copy(update=default_rule(recipe, manifest))
    filled = {"validate_every": train.validate_every or _VALIDATE_EVERY}
    if train.epochs:
        epoch = _steps_in_an_epoch(train, manifest)
        steps = math.ceil(Fraction(str(train.epochs)) * epoch)
        if steps >= MOST_STEPS:
            raise InputError(f"train.epochs of {train.epochs:g} would take {steps:,} steps. Lower it.")
        filled = {"steps": steps, "validate_every": train.validate_every or math.ceil(epoch)}
    return recipe.model_copy(update={"train": train.model_copy(update=filled)})


def _steps_in_an_epoch(train: Train, manifest: Manifest) -> Fraction:
    split = manifest.splits["train"]
    rows = Fraction(split.tokens, train.sequence_length) or Fraction(split.rows)
    return rows / (train.batch_size * train.accumulate)


def settled(run: Run, recipe: Recipe | None = None) -> Recipe:
    """Returns a run's recipe, or another on its data, `in_steps`. Before its data is counted, as it stands."""
    recipe = recipe or run.recipe
    is_open = recipe.train.epochs or recipe.has_default_rule or (recipe.train.steps is None and not recipe.train.script)
    manifest = read_record(run.owner_folder / DATA_PROFILE, Manifest) if is_open else None
    return in_steps(recipe, manifest) if manifest else recipe


def last_step(run: Run, recipe: Recipe | None = None) -> int | None:
    """Returns the step at which a run ends at the latest. None while its data is not counted yet."""
    return settled(run, recipe).train.steps
