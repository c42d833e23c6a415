"""What may differ between two runs of one DAG: the dates, and the values of the trigger form."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from trainshed.config.data import SPLITS
from trainshed.config.recipe import Recipe
from trainshed.config.settings import Settings, validate
from trainshed.config.values import Count, Positive
from trainshed.errors import InputError

# TriggerDagRunOperator adds it wherever OpenLineage is on.
_LINEAGE = "openlineage"


class Form(Settings):
    """The values of the trigger form.

    Every field is data. Only the DAG's author chooses model code, requirements, bootstrap actions and roles.
    """

    train_data: str | None = None
    validation_data: str | None = None
    test_data: str | None = None
    steps: Count | None = None
    workers: Positive | None = None
    target: str
    resume: str | None = None

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Form":
        # Airflow passes on keys that are not in the form. They are refused, so that nobody thinks they took effect.
        given = {key: value for key, value in values.items() if value != "" and key != _LINEAGE}
        return validate(cls, given, "the DAG run's configuration")

    def overrides(self) -> dict[str, Any]:
        given = {f"data.{split}": getattr(self, f"{split}_data") for split in SPLITS} | {"train.steps": self.steps}
        return {key: value for key, value in given.items() if value is not None}


def data_in_event(extra: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the data paths in an Asset event's extras.

    A run started by an Asset has no configuration, so this is how the Asset's producer names the new files.
    """
    return {key: extra[key] for key in (f"{split}_data" for split in SPLITS) if key in extra}


def dates_of(date: datetime) -> dict[str, Any]:
    """Returns the variables that templates may use. Of Airflow's macros, it has those that count days."""
    date = date.replace(tzinfo=date.tzinfo or UTC)

    def ds_add(day: str, days: int) -> str:
        return f"{datetime.fromisoformat(day) + timedelta(days):%Y-%m-%d}"

    return {
        "ds": f"{date:%Y-%m-%d}",
        "ds_nodash": f"{date:%Y%m%d}",
        **dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end"), date),
        "macros": SimpleNamespace(ds_add=ds_add, timedelta=timedelta, datetime=datetime),
    }


def in_the_forms_words(message: str) -> str:
    """Replaces the command's flags in a message with the form's fields, since a user of the form has no flags."""
    message = re.sub(r"--run-id (\S+)", r'the form, and \1 as "Run to resume"', message)
    return message.replace("--workers", 'the form\'s "Workers"').replace("--target", 'the form\'s "Target"')


def dated_paths(recipe: Recipe, dates: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe's data paths and queries, with templates filled in. Form values never come here."""
    jinja = SandboxedEnvironment(undefined=StrictUndefined)

    def filled(key: str, path: str) -> str:
        try:
            return jinja.from_string(path).render(dates) if "{{" in path else path
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"{key}: cannot fill in '{path}': {error}. Use only {', '.join(dates)}.") from None

    paths: dict[str, Any] = {
        f"data.{split}": [filled(f"data.{split}", path) for path in sources]
        for split, sources in recipe.data.paths.items()
    }
    paths |= {
        f"data.{split}": {"sql": filled(f"data.{split}", each.sql)} for split, each in recipe.data.queries.items()
    }
    return paths | ({"data.vocab": filled("data.vocab", recipe.data.vocab)} if recipe.data.vocab else {})
