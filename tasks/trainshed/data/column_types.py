"""The column types by name."""

import inspect
from collections.abc import Mapping

from trainshed.config.data import AUTO, Data, Typed
from trainshed.config.recipe import Recipe
from trainshed.config.settings import suggestion, validate
from trainshed.config.user_code import find_function
from trainshed.data.columns import packed
from trainshed.data.columns.blob import BLOB, Blob, BlobImage
from trainshed.data.columns.category import Category, Id
from trainshed.data.columns.column_type import ColumnType
from trainshed.data.columns.datetime import Datetime
from trainshed.data.columns.image import Image
from trainshed.data.columns.number import Number
from trainshed.data.columns.prompt import Prompt, PromptPart
from trainshed.data.columns.sequence import Sequence
from trainshed.data.columns.text import Text
from trainshed.data.columns.user_type import UserColumnType
from trainshed.data.columns.vector import Vector
from trainshed.data.columns.weight import Weight
from trainshed.data.columns.word_list import WordList
from trainshed.data.labels.registry import KINDS
from trainshed.errors import InputError

Types = Mapping[str, type[ColumnType]]

INPUT_TYPES: Types = {
    "number": Number,
    "category": Category,
    "id": Id,
    "text": Text,
    "datetime": Datetime,
    "vector": Vector,
    "sequence": Sequence,
    "image": Image,
    BLOB: Blob,
    "blob_image": BlobImage,
}
LABEL_TYPES: Types = {name: kind.types[name] for name, kind in KINDS.items() if name in kind.types}
_UNLISTED: Types = {
    "unscaled": packed.Unscaled,
    "unscaled_dates": packed.UnscaledDates,
    "one_hot": packed.OneHot,
    "word_list": WordList,
    "prompt": Prompt,
    "prompt_part": PromptPart,
    "weight": Weight,
    **{name: each for kind in KINDS.values() for name, each in kind.types.items() if name not in KINDS},
}
"""Prepare chooses these, and no recipe names them."""


def column_type(key: str, name: str, typed: Typed) -> ColumnType:
    """Makes a column's type from its name and options. `key` is the recipe key that gave them."""
    if ":" in typed.type and key == "data.inputs":
        return _own(f"{key}.{name}", typed)
    kind = {**_UNLISTED, **_listed(key)}[typed.type]
    return validate(kind, typed.options, f"{key}.{name} ({typed.type})")


def _listed(key: str) -> Types:
    return INPUT_TYPES if key == "data.inputs" else LABEL_TYPES


def _own(key: str, typed: Typed) -> UserColumnType:
    kind = find_function(key, typed.type)
    if not inspect.isclass(kind) or not hasattr(kind, "encode"):
        raise InputError(f"{key}: '{typed.type}' is no column type. Name a class with a method encode(values, state).")
    try:
        return UserColumnType(name=typed.type, instance=kind(**typed.options))
    except TypeError as error:
        raise InputError(f"{key}: {error}. The keys beside 'type' are the arguments of {typed.type}.") from None


def check_types(data: Data) -> None:
    """Checks the names and options of the built-in types. The user's own code is not imported."""
    for key, columns in (("data.inputs", data.declared_inputs), ("data.label", data.labels)):
        for name, typed in columns.items():
            if typed == AUTO or (":" in typed.type and key == "data.inputs"):
                continue
            if typed.type not in _listed(key):
                raise InputError(
                    f"{key}.{name}: there is no type '{typed.type}'. {suggestion(typed.type, _listed(key))}"
                )
            column_type(key, name, typed)


def check_labels(recipe: Recipe) -> None:
    """Refuses what the kinds of the recipe's labels cannot honour."""
    for name, typed in recipe.data.labels.items():
        if typed.type in KINDS:
            KINDS[typed.type].check(recipe, name)
