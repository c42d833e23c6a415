"""Arguments that several commands share."""

from typing import Annotated

import typer

from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.runs.promotion import read_latest
from trainshed.runs.run import Run, run_folder
from trainshed.runs.versions import run_of, version_folder
from trainshed.store import Location


def refuse_empty_store(store: str | None) -> str | None:
    if store is not None and not store.strip():
        raise InputError("--store is empty, perhaps from a variable that is not set. Name a folder, or leave it out.")
    return store


RecipeArgument = Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or a bundled recipe's name.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder, RUN@HASH, or latest:RECIPE.")]
TargetOption = Annotated[str, typer.Option("--target", metavar="NAME", help="local, yarn or an EMR profile.")]
StoreOption = Annotated[
    str, typer.Option("--store", metavar="URI", callback=refuse_empty_store, help="A folder, s3:// or hdfs://.")
]
WorkersOption = Annotated[int, typer.Option("--workers", metavar="N", help="How many TensorFlow workers train.")]
RunIdOption = Annotated[str | None, typer.Option("--run-id", metavar="ID", help="The same id again resumes that run.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a recipe key; the value is YAML.")
]


def open_run(name: str, store: str) -> Run:
    root = Location.parse(store)
    if name.startswith("latest:"):
        if (latest := read_latest(root, name.removeprefix("latest:"))) is None:
            raise InputError(f"{root} has no {name}. Only scheduled runs and those with a `gate` move that pointer.")
        return run_of(root, latest)
    if "@" in name and "/" not in name:
        run_id, _, digits = name.partition("@")
        if not ((version := version_folder(run_folder(root, run_id), digits)) / "run.yaml").is_file():
            raise InputError(f"{root} has no model {name}. `trainshed models RECIPE` lists them.")
        return Run.open(version)
    folder = Location.parse(name) if "/" in name or name == "." else run_folder(root, name)
    if not (folder / "run.yaml").is_file() and "/" not in name:
        ids = (root / "runs").children()
        advice = suggestion(name, ids).partition("Valid names")[0] + "`trainshed runs` lists them." if ids else ""
        raise InputError(f"{root} has no run '{name}'. {advice or 'Name the right store with --store.'}")
    return Run.open(folder)
