"""Reads a recipe from a file or by its bundled name (YAML or a Caffe solver), and applies `--set` overrides."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainshed.bundled import bundled_names, bundled_path
from trainshed.config.overrides import anchor_paths, name_from, recipe_from, value_at
from trainshed.config.recipe import Recipe
from trainshed.config.settings import suggestion
from trainshed.config.yaml_io import read_yaml
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.store import Location

__all__ = ["load_recipe", "recipe_from"]

_CODE_KEYS = ("model.builder", "train.loss", "train.metrics", "train.callbacks", "data.prepare", "data.inputs", "sweep")


def load_recipe(
    name_or_path: str | Path, overrides: Mapping[str, Any] | None = None, sources: Mapping[str, str] | None = None
) -> Recipe:
    """Loads a recipe from a YAML file, a bundled name, a run's `run.yaml` or a Caffe solver.

    Paths in the file are relative to the file, and paths in `overrides` to the current folder. `sources` redirects the
    paths in a Caffe solver and its nets.
    """
    if (frozen := Location.parse(name_or_path)).name == "run.yaml" and (frozen.parent / "attempts").children():
        return recipe_from(Run.open(frozen.parent).recipe.model_dump(mode="json"), overrides or {}, str(frozen))
    path = _find(str(name_or_path))
    if _is_caffe_file(path):
        from trainshed.caffe.solver_recipe import SolverRecipe

        return SolverRecipe.read(Location(str(path)), sources or {}).recipe(overrides or {})
    if sources:
        raise InputError(f"{path} is no Caffe solver, so it has no sources to redirect. Set its data keys instead.")
    document = read_yaml(path)
    document.setdefault("name", name_from(path))
    code = [value_at(document, key) for key in _CODE_KEYS]
    if re.search(r"\w:\w", str(code)) and isinstance(document.setdefault("model", {}), dict):
        document["model"].setdefault("folder", ".")
    anchor_paths(document, path.parent)
    return recipe_from(document, overrides or {}, str(path))


def _find(name_or_path: str) -> Path:
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path.absolute()
    names = bundled_names("recipes")
    if name_or_path in names:
        return bundled_path("recipes") / f"{name_or_path}.yaml"
    raise InputError(f"'{name_or_path}' is neither a file nor a bundled recipe. {suggestion(name_or_path, names)}")


def _is_caffe_file(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return False
    with path.open("rb") as file:
        head = file.read(2**16).replace(b"\0", b"")
    return path.suffix.lower() == ".prototxt" or re.search(rb"\b(base_lr|lr_policy)\s*:", head) is not None
