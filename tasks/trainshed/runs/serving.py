"""`model/serving.json`: what a model's folder must know of its run, to be of use without it."""

from typing import Any

from pydantic import Field, model_validator

from trainshed.config.recipe import Recipe
from trainshed.runs.decisions import Interval, Threshold
from trainshed.runs.run import Run
from trainshed.runs.stage_results import EvaluateResult
from trainshed.runs.upgrades import with_current_recipe
from trainshed.store.records import Record, Versioned, read_record

SERVING, CODE = "serving.json", "code.zip"


class RawInput(Record):
    """One tensor of the signature `raw`."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]


class Serving(Versioned):
    """What a published model needs of its recipe, and how its forms are called."""

    format: int = 2
    recipe: Recipe
    gives_probabilities: tuple[bool | None, ...]
    """As in `ExportedModel`. None where only the model's outputs can tell."""
    raw: dict[str, RawInput] = Field(default_factory=dict)
    """By column."""
    limits: list[str] = Field(default_factory=list)
    """What the caller must do because a form of the model cannot."""
    decisions: dict[str, Threshold | Interval] = Field(default_factory=dict)
    """By label."""

    _door = model_validator(mode="before")(with_current_recipe)


def for_serving(recipe: Recipe) -> Recipe:
    """Returns the part of a recipe that says how rows reach the model, whose folder travels further than its run."""
    train = dict.fromkeys(("steps", "epochs", "batch_size", "scoring_batch_size", "sequence_length"), True)
    needed: dict[str, Any] = dict.fromkeys(("name", "seed", "data", "transform", "requirements"), True)
    needed |= {"model": {"builder", "from_logits", "version"}, "train": train}
    return Recipe.model_validate(recipe.model_dump(mode="json", include=needed))


def serving_of(run: Run) -> Serving:
    """Reads a run's record, or makes the one that the first release did not write."""
    if stored := read_record(run.model_folder / SERVING, Serving):
        return stored
    # That release noted a sigmoid, but not a softmax.
    noted = run.result_of(EvaluateResult).gives_probabilities
    return Serving(recipe=run.trained_by().recipe, gives_probabilities=tuple(flag or None for flag in noted))
