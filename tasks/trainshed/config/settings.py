"""The base class and validation of settings, with errors that name the file, the key and the nearest valid name."""

import difflib
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from trainshed.config.bare_words import coerce_scalar, kinds_in
from trainshed.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _with_bare_words_read(cls, value: Any, about: ValidationInfo) -> Any:
        annotation: Any = cls.model_fields[str(about.field_name)].annotation
        return coerce_scalar(value, kinds_in(annotation))


SettingsT = TypeVar("SettingsT", bound=BaseModel)


def set_key(document: dict[str, Any], dotted_key: str, value: Any) -> None:
    *sections, last = dotted_key.split(".")
    for section in sections:
        if document.get(section) is None:
            document[section] = {}
        if not isinstance(document[section], dict):
            raise InputError(f"--set {dotted_key}: '{section}' is a single value and has no keys. Set it as a whole.")
        document = document[section]
    document[last] = value


def flatten(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def suggestion(name: str, valid: Iterable[str]) -> str:
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Valid names: {', '.join(names)}."


def validate(kind: type[SettingsT], document: Any, origin: str | Callable[[str], str]) -> SettingsT:
    """Builds settings from a document, or raises InputError. `origin` says where a dotted key came from."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling says more, so it goes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines: dict[str, str] = {}
        for problem in problems:
            key, text = _explain(kind, problem)
            lines.setdefault(key, f"{origin if isinstance(origin, str) else origin(key)}: {text}")
        raise InputError("\n".join(lines.values())) from None


def _keys(kind: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in kind.model_fields.items()}


def _explain(kind: type[BaseModel], problem: ErrorDetails) -> tuple[str, str]:
    section: type[BaseModel] | None = kind
    path: list[str] = []
    for part in problem["loc"]:
        # pydantic also puts list positions and the names of union members into the location.
        if section is not None and part in _keys(section):
            path.append(str(part))
            section = next(_sections_in(_keys(section)[str(part)].annotation), None)
    if problem["type"] == "extra_forbidden" and section is not None:
        name = str(problem["loc"][-1])
        key = ".".join([*path, name])
        elsewhere = [other for other in _dotted_keys(kind) if other.rsplit(".", 1)[-1] == name]
        advice = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggestion(name, _keys(section))
        return key, f"unknown key '{key}'. {advice}"
    key = ".".join(path)
    if problem["type"] == "missing":
        return key, f"'{key}' is missing. Add it."
    if problem["type"] == "value_error":
        return key, (f"'{key}': " if key else "") + str(problem["ctx"]["error"])
    demand = "should hold keys" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
    return key, f"'{key}' is {problem['input']!r}: {demand}."


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)


def _dotted_keys(kind: type[BaseModel]) -> Iterator[str]:
    for name, field in _keys(kind).items():
        yield name
        for section in _sections_in(field.annotation):
            if section is not kind:
                yield from (f"{name}.{key}" for key in _dotted_keys(section))
