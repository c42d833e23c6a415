"""Makes a recipe from plain values and `--set` overrides."""

import copy
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainshed.config.data import SPLITS
from trainshed.config.recipe import Recipe
from trainshed.config.secret_check import refuse_secrets
from trainshed.config.settings import set_key, validate
from trainshed.store import absolute_uri

LATEST = "latest:"
"""Before a recipe's name, it stands for the model that this recipe published last."""
# Arguments mean nothing to another builder or optimizer, so they go when it is replaced.
_ARGUMENTS_OF = {"model.builder": "model.args", "train.optimizer.name": "train.optimizer.args"}
_PATH_OPTIONS = {"text": ("tokenizer", "encoder"), "image": ("root", "encoder")}
_PATH_KEYS = (
    *(f"data.{split}" for split in SPLITS),
    *("data.vocab", "model.folder", "model.files", "train.init_from", "train.script"),
)


def recipe_from(document: dict[str, Any], overrides: Mapping[str, Any], origin: str, is_stored: bool = False) -> Recipe:
    """Applies `--set` to a recipe and checks it. One that `is_stored` has no secret left to keep out of the store."""
    document = copy.deepcopy(document)
    for key, arguments in _ARGUMENTS_OF.items():
        if key in overrides and overrides[key] != value_at(document, key):
            set_key(document, arguments, {})
    for given, replaced in (("train.steps", "train.epochs"), ("train.epochs", "train.steps")):
        if overrides.get(given) is not None:
            set_key(document, replaced, None)
    if "train.batch_size" in overrides:
        set_key(document, "train.worker_batch_size", None)
    if "data.validation" in overrides and overrides["data.validation"] is None:
        set_key(document, "data.holdout", 0)
    if any(key.startswith("train.args.") for key in overrides) and value_at(document, "train.args") == []:
        set_key(document, "train.args", {})
    for key, value in overrides.items():
        set_key(document, key, copy.deepcopy(value))
    refuse_secrets(overrides if is_stored else document, origin)
    anchor_paths(document, Path.cwd())

    def origin_of(key: str) -> str:
        setters = [given for given in overrides if f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.")]
        return f"{origin} with --set {setters[0]}" if setters else origin

    return validate(Recipe, document, origin_of)


def trial_recipes(recipe: Recipe) -> list[tuple[dict[str, Any], Recipe]]:
    """Returns, for each trial of a sweep, the keys that it sets and its recipe."""
    document = recipe.model_dump(mode="json", exclude={"sweep"})
    trials = recipe.sweep.settings(recipe.seed) if recipe.sweep else []
    return [(keys, recipe_from(document, keys, f"trial {n} of the sweep")) for n, keys in enumerate(trials, start=1)]


def name_from(path: Path) -> str:
    """Returns a name that is valid in DAG ids and run ids, whatever the file is called."""
    plain = unicodedata.normalize("NFKD", path.stem).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9._-]+", "-", plain).strip("._-")[:64] or "recipe"


def value_at(document: Any, dotted_key: str) -> Any:
    for part in dotted_key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document


def anchor_paths(document: dict[str, Any], folder: Path) -> None:
    """Makes the recipe's relative paths absolute, in place, by resolving them against `folder`."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchored(item) for item in value]
        if isinstance(value, dict):
            return {name: anchored(item) for name, item in value.items()}
        value = str(value) if type(value) in (int, float) else value
        is_path = isinstance(value, str) and value and not value.startswith(LATEST)
        return absolute_uri(value, folder) if is_path else value

    for key in _PATH_KEYS:
        # A split that is a mapping is a query.
        if (value := value_at(document, key)) and not (key.startswith("data.") and isinstance(value, dict)):
            set_key(document, key, anchored(value))
    inputs = value_at(document, "data.inputs")
    for column in inputs.values() if isinstance(inputs, dict) else ():
        for option in (
            column.keys() & _PATH_OPTIONS.get(str(column.get("type")), ()) if isinstance(column, dict) else ()
        ):
            column[option] = anchored(column[option])
