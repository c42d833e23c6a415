"""The kinds of value that a recipe's keys take, with their short forms."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Write one in digits.")
    return value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


Count = Annotated[int, BeforeValidator(not_boolean), Field(ge=0)]
Positive = Annotated[int, BeforeValidator(not_boolean), Field(ge=1)]
Word = Annotated[str, Field(pattern=r"^\S+$")]
Spelt = Annotated[str, BeforeValidator(_as_text)]
"""The name of a column or a class, which YAML may have read as a number or a boolean."""
_Names = Annotated[tuple[Annotated[Spelt, Field(min_length=1)], ...], Field(min_length=1)]
Names = Annotated[_Names, BeforeValidator(as_list, str | _Names)]
HeightWidth = Annotated[tuple[Positive, Positive], BeforeValidator(_as_pair, Positive | tuple[Positive, Positive])]
