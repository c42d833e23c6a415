"""`trainshed clean`."""

import sys
from typing import Annotated

import typer
from rich.filesize import decimal

from trainshed.cli.options import StoreOption
from trainshed.runs.run import DEFAULT_STORE
from trainshed.stages.cleanup import Retention, remove, survey
from trainshed.store import Location


def clean(
    store: StoreOption = DEFAULT_STORE,
    keep: Annotated[int | None, typer.Option(min=0, metavar="N", help="Keep each recipe's N newest runs.")] = None,
    keep_days: Annotated[float | None, typer.Option(min=0, metavar="DAYS", help="Keep runs younger than this.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Remove it without asking.")] = False,
) -> None:
    """Remove the prepared data and snapshots that no kept run needs. Models, results and reports always stay."""
    root, retention = Location.parse(store), Retention(keep, keep_days)
    found = survey(root, retention)
    leftovers = found.leftovers
    for run in found.live:
        print(f"Leaving {run.id} alone: it is running, or has not ended.")
    for path in found.foreign:
        print(f"Leaving {path} alone: nothing shows that trainshed wrote it.")
    sizes = {leftover.folder: leftover.size for leftover in leftovers}
    for leftover in leftovers:
        print(f"{decimal(sizes[leftover.folder]):>10}  {leftover.kind:<13}  {leftover.folder}")
    total = decimal(sum(sizes.values()))
    if not leftovers:
        print("There is nothing to remove.")
    elif yes or (sys.stdin.isatty() and typer.confirm(f"Remove these {total}?")):
        removed = remove(root, retention, leftovers)
        spared = f" A run that has just started needs {len(leftovers) - len(removed)} of them, which stay."
        print(f"Removed {decimal(sum(sizes[item.folder] for item in removed))}.{spared * (len(removed) < len(sizes))}")
    else:
        print(f"Nothing was removed. Add --yes to remove these {total}.")
