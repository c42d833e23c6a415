"""`trainshed models` and `trainshed promote`."""

from typing import Annotated

import typer

from trainshed.cli.options import RunArgument, StoreOption
from trainshed.cli.summary import print_table
from trainshed.errors import InputError
from trainshed.runs.lookup import named_run
from trainshed.runs.promotion import history_of
from trainshed.runs.run import DEFAULT_STORE
from trainshed.runs.scores import describe
from trainshed.runs.versions import HASH_DIGITS, pointer_to
from trainshed.stages import collect
from trainshed.store import Location


def models(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe's name.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """List the models that latest:RECIPE has named, newest first."""
    if not (history := history_of(root := Location.parse(store), recipe)):
        raise InputError(f"{root} has no latest:{recipe}. Give a recipe's name, or `trainshed promote` a run of it.")
    rows = [["Model", "Promoted", "Scores", ""]]
    for each in reversed(history):
        split = "test" if each.scores.get("test") else "validation"
        scores = f"{split} {describe(found)}" if (found := each.scores.get(split)) else ""
        name, when = f"{each.run_id}@{each.weights_sha256[:HASH_DIGITS]}", (each.promoted or "")[:16].replace("T", " ")
        rows.append([name, when, scores, "latest" if each is history[-1] else ""])
    print_table(rows)


def promote(run: RunArgument, store: StoreOption = DEFAULT_STORE) -> None:
    """Make a run's model its recipe's latest. This also rolls back."""
    collect.promote(opened := named_run(run, store))
    print(f"latest:{opened.recipe.name} is now {pointer_to(opened).model}")
