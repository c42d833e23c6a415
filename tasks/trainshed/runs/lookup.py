"""Finds the run or the kept model that a user names."""

from pathlib import Path

from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.runs.promotion import read_latest
from trainshed.runs.run import Run, run_folder
from trainshed.runs.versions import find_version, run_of
from trainshed.store import Location


def named_run(name: str, store: str | Path) -> Run:
    """Opens the run named by an id, `RUN@HASH`, `latest:RECIPE`, a run's folder or its `model/`."""
    root = Location.parse(store)
    if name.startswith("latest:"):
        if (latest := read_latest(root, name.removeprefix("latest:"))) is None:
            raise InputError(f"{root} has no {name}. Only scheduled runs and those with a `gate` move that pointer.")
        return run_of(root, latest)
    if "@" in name and "/" not in name:
        run_id, _, digits = name.partition("@")
        if (version := find_version(root, run_id, digits)) is None:
            raise InputError(f"{root} has no model {name}. `trainshed models RECIPE` lists them.")
        return version
    folder = Location.parse(name) if "/" in name or name == "." else run_folder(root, name)
    if folder.name == "model" and (folder.parent / "run.yaml").is_file():
        folder = folder.parent
    if not (folder / "run.yaml").is_file() and "/" not in name:
        ids = (root / "runs").children()
        advice = suggestion(name, ids).partition("Valid names")[0] + "`trainshed runs` lists them." if ids else ""
        raise InputError(f"{root} has no run '{name}'. {advice or 'Name the right store with --store.'}")
    return Run.open(folder)
