"""What a recipe with `train.script` may hold, and how `train.args` become a command line."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, StrictBool

from trainshed.config.bare_words import BareWord
from trainshed.config.values import ScalarText

_Word = str | float | bool
_Words = tuple[_Word, ...]
_Listed = tuple[ScalarText, ...]
_Flags = dict[ScalarText, StrictBool | ScalarText | _Listed | None]

# What is honoured is listed, and not what is refused, so that a key added later is refused until a script can use it.
_ALWAYS = (
    *("name", "description", "requirements", "schedule", "recovery", "gate", "mlflow", "snapshots.keep"),
    *("train.script", "train.args", "model.folder", "model.files"),
)
_WITH_DATA = ("data", "seed", "transform.color", "transform.resize")
_COLUMN_OPTIONS_OF_THE_LOOP = ("augment", "encoder")


def _one_text_each(given: Any) -> Any:
    if not isinstance(given, list | tuple | Mapping):
        raise ValueError("no shell splits the arguments. Write a list, as [--epochs, 3], or a mapping, as {epochs: 3}.")
    values = [value for value in given.values() if value is not None] if isinstance(given, Mapping) else [given]
    for value in (each for some in values for each in (some if isinstance(some, list | tuple) else [some])):
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise ValueError(f"{value!r} cannot be an argument. Write it as text, in quotes.")
    return {name: _as_switch(value) for name, value in given.items()} if isinstance(given, Mapping) else given


def _as_switch(value: Any) -> Any:
    return value.value if isinstance(value, BareWord) and value.lower() in ("true", "false") else value


Arguments = Annotated[_Listed | _Flags, BeforeValidator(_one_text_each, _Words | dict[str, _Word | _Words | None])]


def command_line(arguments: Arguments) -> list[str]:
    if isinstance(arguments, tuple):
        return list(arguments)
    words = []
    for name, value in arguments.items():
        flag = name if name.startswith("-") else f"--{name}"
        if isinstance(value, tuple):
            words += [flag, *value]
        elif isinstance(value, str):
            # As a word of its own, such a value would pass for the next flag.
            words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        elif value:
            words.append(flag)
    return words


def _honoured(has_data: bool) -> tuple[str, ...]:
    return _ALWAYS + _WITH_DATA if has_data else _ALWAYS


def unhonoured_keys(settings: BaseModel, has_data: bool, prefix: str = "") -> Iterator[str]:
    """Yields each key that a recipe sets, and that would have no effect on its script."""
    for name, value in settings:
        key = prefix + name
        if name not in settings.model_fields_set or value in (None, {}) or key in _honoured(has_data):
            continue
        if isinstance(value, BaseModel) and not prefix and name not in ("features", "sweep"):
            yield from unhonoured_keys(value, has_data, f"{key}.")
        else:
            yield key


def unhonoured_options(options_by_column: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for column, options in options_by_column.items():
        yield from (f"data.inputs.{column}.{option}" for option in _COLUMN_OPTIONS_OF_THE_LOOP if options.get(option))


def honoured_part(document: dict[str, Any], has_data: bool, prefix: str = "") -> dict[str, Any]:
    """Leaves out the defaults that mean nothing to a script, so that a copy of its recipe is accepted again."""
    honoured, kept = _honoured(has_data), {}
    for name, value in document.items():
        if prefix + name in honoured:
            kept[name] = value
        elif any(key.startswith(f"{prefix}{name}.") for key in honoured):
            kept[name] = honoured_part(value, has_data, f"{prefix}{name}.")
    return kept
