"""The target: where a run's Spark applications start."""

import os
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trainshed.bundled import bundled_path
from trainshed.config.emr_profile import EmrProfile
from trainshed.config.secret_check import refuse_secrets
from trainshed.config.settings import Settings, suggestion, validate
from trainshed.config.values import ScalarText
from trainshed.config.yaml_io import read_yaml
from trainshed.errors import InputError
from trainshed.store import absolute_uri

TARGETS_VARIABLE = "TRAINSHED_TARGETS"
WORKER_SIZES = ("spark.executor.cores", "spark.executor.memoryOverhead")
"""The Spark settings that on EMR size one worker, though an executor holds all the workers of its node."""
_BUILT_IN = ("local", "yarn")


class Target(Settings):
    name: str
    kind: Literal["local", "yarn", "emr"]
    gpus: bool | None = Field(default_factory=lambda given: None if given.get("kind") == "local" else False)
    """Each worker must find a GPU, or the run fails at once. By default a local target uses those that it finds."""
    spark: dict[str, ScalarText] = Field(default_factory=dict)
    emr: EmrProfile | None = None

    @property
    def profile(self) -> EmrProfile:
        if self.emr is None:
            raise InputError(f"'{self.name}' is not an EMR target. Choose one such as gpu, gpu-spot or cpu.")
        return self.emr

    @property
    def is_this_machine(self) -> bool:
        """Whether the workers run where the run is started. A local target may name another Spark's master."""
        return self.kind == "local" and self.spark.get("spark.master", "local").startswith("local")

    def with_profile(self, **changes: Any) -> "Target":
        return self.model_copy(update={"emr": self.profile.model_copy(update=changes)})

    def for_stage(self, stage: str, workers: int) -> tuple["Target", int]:
        """Returns the target and the number of executors with which a stage runs on EMR."""
        nodes = self.profile.prepare
        if stage != "prepare" or nodes is None:
            return self, workers
        cheap = self.with_profile(
            instance_types=nodes.instance_types, prepare=None, spot=None, capacity_reservation=None
        )
        spark = {key: value for key, value in self.spark.items() if key not in WORKER_SIZES}
        return cheap.model_copy(update={"gpus": False, "spark": spark}), nodes.nodes

    @model_validator(mode="after")
    def _has_a_profile_only_on_emr(self) -> Self:
        if self.kind == "emr" and self.emr is None:
            raise ValueError("there is no 'emr' section. Add one, or start from another target with 'extends: gpu'.")
        if self.kind != "emr" and self.emr is not None:
            raise ValueError(f"a {self.kind} target cannot have an 'emr' section. Extend gpu or cpu instead.")
        return self


def _folders() -> list[Path]:
    return [Path(os.environ.get(TARGETS_VARIABLE) or "emr_configs").absolute(), bundled_path("emr_configs")]


def target_names() -> list[str]:
    return sorted({*_BUILT_IN, *(path.stem for folder in _folders() for path in folder.glob("*.yaml"))})


@cache
def _known_hardware() -> dict[str, Any]:
    return read_yaml(bundled_path("emr_configs") / "tables" / "instances.yaml")


def load_target(name: str) -> Target:
    """Loads `local`, `yarn`, a YAML file, or a profile in the user's or the bundled `emr_configs/`."""
    document = _read(name, Path.cwd(), ())
    refuse_secrets(document, f"target {name}")
    document.setdefault("kind", "emr")
    profile = document.get("emr")
    if isinstance(profile, dict) and isinstance(profile.setdefault("hardware", {}), dict):
        profile["hardware"] = _known_hardware() | profile["hardware"]
    target = validate(Target, document, f"target {name}")
    if target.emr is None:
        return target
    # A run freezes its target, and needs only the rows that it uses.
    used = target.emr.all_types
    return target.with_profile(hardware={kind: row for kind, row in target.emr.hardware.items() if kind in used})


def _read(name: str, near: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if name in _BUILT_IN:
        return {"name": name, "kind": name}
    path = _find(name, near, extending)
    document = {"name": path.stem} | read_yaml(path)
    _anchor_paths(document.get("emr"), path.parent)
    parent = document.pop("extends", None)
    return document if parent is None else _merged(_read(str(parent), path.parent, (*extending, path)), document)


def _find(name: str, near: Path, extending: tuple[Path, ...]) -> Path:
    folders = [near, *_folders()] if extending else _folders()
    candidates = [near / Path(name).expanduser(), *(folder / f"{name}.yaml" for folder in folders)]
    found = [path.resolve() for path in candidates if path.is_file()]
    # Skipping the files already in the chain lets a user's gpu.yaml extend the bundled one.
    for path in found:
        if path not in extending:
            return path
    if found:
        raise InputError(f"{extending[-1]} extends '{name}', which leads back to itself. Break the circle.")
    raise InputError(f"Unknown target '{name}'. {suggestion(name, target_names())}")


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _anchor_paths(profile: Any, folder: Path) -> None:
    if not isinstance(profile, dict):
        return
    actions = profile["bootstrap"] if isinstance(profile.get("bootstrap"), list) else []
    for holder, key in [(profile, "prices"), *((action, "path") for action in actions)]:
        if isinstance(holder, dict) and isinstance(holder.get(key), str):
            holder[key] = absolute_uri(holder[key], folder)
