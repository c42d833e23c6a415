"""Finds the file that `train.init_from: latest:RECIPE` stands for, and the default model that fits it."""

from trainshed.config.overrides import LATEST
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.runs.promotion import read_latest
from trainshed.runs.run import Run
from trainshed.runs.serving import SERVING, Serving
from trainshed.runs.versions import run_of
from trainshed.store import Location
from trainshed.store.records import read_record


def latest_model(store: Location, recipe_name: str) -> str | None:
    if (latest := read_latest(store, recipe_name)) is None:
        return None
    return (run_of(store, latest).model_folder / "model.keras").uri


def starting_from(recipe: Recipe, uri: str | None) -> Recipe:
    return recipe.model_copy(update={"train": recipe.train.model_copy(update={"init_from": uri})})


def with_version(recipe: Recipe, version: int | None) -> Recipe:
    return recipe.model_copy(update={"model": recipe.model.model_copy(update={"version": version})})


def with_starting_model(recipe: Recipe, store: Location, earlier: Run | None) -> Recipe:
    """Resolves `train.init_from`. A default model keeps the version of the one that it starts from."""
    recipe = _resolved(recipe, store, earlier)
    if not (recipe.train.init_from and recipe.model.builder is None and recipe.model.version is None):
        return recipe
    serving = read_record(Location(recipe.train.init_from).parent / SERVING, Serving)
    return with_version(recipe, serving.recipe.model.version) if serving else recipe


def _resolved(recipe: Recipe, store: Location, earlier: Run | None) -> Recipe:
    """Replaces `latest:RECIPE` with a file. A run that has trained keeps the model that it began with."""
    named = recipe.train.init_from or ""
    if not named.startswith(LATEST):
        return recipe
    if earlier and earlier.has_snapshots():
        return starting_from(recipe, earlier.recipe.train.init_from)
    if (uri := latest_model(store, named.removeprefix(LATEST))) is None:
        raise InputError(
            f"train.init_from: {store} has no {named}. Run that recipe first. "
            "A recipe that starts from its own last model, if it has one, sets schedule.warm_start."
        )
    return starting_from(recipe, uri)
