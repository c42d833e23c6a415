"""The kinds of value that a recipe's keys take, with their short forms."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Word = Annotated[str, Field(pattern=r"^\S+$")]
ScalarText = Annotated[str, BeforeValidator(_as_text)]
"""Text that may also be given as a number or a boolean, such as a class's name or one of Spark's settings."""
_Names = Annotated[tuple[Annotated[ScalarText, Field(min_length=1)], ...], Field(min_length=1)]
Names = Annotated[_Names, BeforeValidator(as_list, str | _Names)]
HeightWidth = Annotated[tuple[Positive, Positive], BeforeValidator(_as_pair, Positive | tuple[Positive, Positive])]
