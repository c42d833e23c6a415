"""Reads YAML's unquoted words, such as `3.10`, `0755` and `NO`, as text or as values, by what their key takes."""

import re
import typing
from functools import cache
from typing import Any

from pydantic import BaseModel, JsonValue

_ANYTHING = frozenset({str, int, float, bool})
DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


class BareWord(str):
    """A word that YAML takes for a number or a boolean whose usual spelling is another."""

    value: bool | int | float


@cache
def kinds_in(annotation: Any) -> frozenset[type]:
    """Returns the kinds of single value that a key takes. `BaseModel` stands for any section."""
    if annotation in (Any, JsonValue):
        return _ANYTHING
    if typing.get_origin(annotation) is typing.Annotated:
        return kinds_in(typing.get_args(annotation)[0])
    if typing.get_origin(annotation) is typing.Literal:
        return frozenset()
    if arguments := typing.get_args(annotation):
        # A mapping's keys are always text.
        return frozenset().union(*map(kinds_in, arguments[1:] if typing.get_origin(annotation) is dict else arguments))
    is_section = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return frozenset({BaseModel}) if is_section else _ANYTHING & {annotation}


def coerce_scalar(given: Any, kinds: frozenset[type] = _ANYTHING) -> Any:
    """Reads bare words as the `kinds` that their key takes, or as text. An ambiguous number raises ValueError."""
    if isinstance(given, dict):
        return {key: coerce_scalar(each, kinds) for key, each in given.items()}
    if isinstance(given, list):
        return [coerce_scalar(each, kinds) for each in given]
    value, takes_numbers = given.value if isinstance(given, BareWord) else given, kinds & {int, float}
    if isinstance(value, bool):
        if takes_numbers and not kinds & {bool, str, BaseModel}:
            raise ValueError(f"{str(given).lower()} is not a number. Write one in digits.")
        return value if bool in kinds and (takes_numbers or str not in kinds) else given
    if isinstance(value, str) and takes_numbers and str not in kinds and DECIMAL_COMMA.fullmatch(value):
        raise ValueError(f"{value} has a comma. Write a decimal point, and nothing between the thousands.")
    if not (isinstance(given, BareWord) and takes_numbers):
        return given
    if ":" in given or (re.fullmatch(r"[-+]?0[\d_]+", given) and int(given.replace("_", "")) != value):
        raise ValueError(f"YAML reads {given} as {value}. Write a number without zeros in front, and text in quotes.")
    if float not in kinds:
        refuse_thousands(given)
    return value


def refuse_thousands(count: Any, key: str = "") -> None:
    if isinstance(count, BareWord) and _THOUSANDS.fullmatch(count):
        raise ValueError(f"{key}{count} could be {count.value:g} or {count.replace('.', '')}. Write one of those.")
