"""Decides which columns of a table are inputs, labels, the weight and the id, and the type of each."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from trainshed.config.data import Data, Typed
from trainshed.config.settings import suggestion
from trainshed.data.columns import values as arrow
from trainshed.data.columns.column_type import ColumnType
from trainshed.data.columns.registry import column_type
from trainshed.data.notes import warn
from trainshed.data.readers.rows import ReadOptions, find_name
from trainshed.data.shards.schema import IMAGE, ROW_WEIGHT, Field, Schema, input_key, label_key
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.sample import column_names, sample_columns
from trainshed.data.tables.type_inference import LeftOut, input_type, label_type, spelt_as
from trainshed.data.tables.workspace import Undecided, Workspace
from trainshed.errors import InputError

_AUTO = Typed(type="auto")
_LISTED_NAMES = 60


@dataclass(frozen=True)
class TypedColumn:
    name: str
    key: str
    typed: Typed
    type: ColumnType

    @classmethod
    def of(cls, role: str, name: str, key: str, typed: Typed) -> "TypedColumn":
        return cls(name, key, typed, column_type(role, name, typed))

    @classmethod
    def trained(cls, role: str, field: Field) -> "TypedColumn":
        return cls.of(role, field.name, field.key, Typed.model_validate(field.declared or {"type": field.type}))


@dataclass(frozen=True)
class Roles:
    inputs: list[TypedColumn]
    labels: list[TypedColumn] = field(default_factory=list)
    weight: TypedColumn | None = None
    id: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    inferred: bool = False

    @property
    def columns(self) -> list[TypedColumn]:
        return [*self.inputs, *self.labels, *([self.weight] if self.weight else [])]

    @property
    def spelt(self) -> dict[str, str]:
        return {each.name: str(each.type.reads) for each in self.columns if each.type.reads in ("numbers", "dates")}

    @classmethod
    def for_prediction(cls, schema: Schema, stated_id: str | None, parts: Sequence[TablePart]) -> "Roles":
        inputs = [TypedColumn.trained("data.inputs", each) for each in schema.inputs]
        wanted = stated_id or schema.id or "id"
        is_id = wanted not in (each.name for each in inputs) or stated_id
        return cls(inputs, id=wanted if is_id and all(part.has(wanted) for part in parts) else None)


def stated_id(data: Data) -> str | None:
    return data.id or data.table.columns.get("id")


def reading_of(data: Data, piece_bytes: int) -> ReadOptions:
    """Where the recipe lists the inputs, no other column is read."""
    listed = [*data.declared_inputs, *(data.features or ())]
    others = [*data.labels, *filter(None, [data.weight]), stated_id(data) or "id"]
    columns = (*listed, *others) if listed and not data.prepare else None
    return ReadOptions(columns, (*data.labels, *listed), data.csv, piece_bytes)


def _missing(key: str, part: TablePart, name: str) -> InputError:
    names = part.schema.names
    advice = suggestion(name, names)[: 40 * _LISTED_NAMES]
    if part.origin.format == "csv":
        advice += " If the file has no header, list its columns in data.csv.names."
    return InputError(f"{key}: {part.origin.name} has no column '{name}'. {advice}")


def require_columns(parts: PartsBySplit, roles: Roles) -> None:
    """A format that does not list its columns leaves out what is empty, but a label cannot be."""
    needed = {each.name: "data.label" for each in roles.labels} | {each.name: "data.inputs" for each in roles.inputs}
    needed |= {roles.weight.name: "data.weight"} if roles.weight else {}
    needed |= {roles.id: "data.id"} if roles.id else {}
    for split in parts.values():
        kinds = list({(tuple(part.schema.names), *part.origin.path_values): part for part in reversed(split)}.values())
        absent = [name for name in needed if not any(part.has(name) for part in kinds)]
        for name, key in needed.items():
            for part in (part for part in kinds if part.origin.lists_columns and not part.has(name)):
                raise _missing(key, part, name)
            if name in absent and (key != "data.inputs" or all(each.name in absent for each in roles.inputs)):
                raise _missing(key, split[0], name)
        if absent:
            warn(
                split[0].origin.name, f"{split[0].origin.name}: no row has a value for {', '.join(map(repr, absent))}."
            )


def decide_roles(work: Workspace, parts: Sequence[TablePart], earlier: Schema | None) -> Roles:
    data, named, names = work.recipe.data, work.recipe.names_inputs, column_names(parts)

    def found(key: str, name: str) -> str:
        if not (find_name(name, names) or parts[0].has(name)):
            raise _missing(key, parts[0], name)
        return find_name(name, names) or name

    labels = {name if named else found("data.label", name): typed for name, typed in data.labels.items()}
    taken = {found("data.label", name) for name in labels} | {found("data.exclude", n) for n in data.exclude or ()}
    taken |= {found("data.weight", data.weight)} if data.weight else set()
    listed = {name: found("data.inputs", name) for name in data.declared_inputs}
    identifier = found("data.id", given) if (given := stated_id(data)) else find_name("id", names)
    if not given and named and identifier in (*taken, *listed.values()):
        identifier = None
    # pandas stores its index under such a name.
    others = [name for name in names if name not in (*taken, identifier) and not name.startswith("__index_level_")]
    inputs = data.declared_inputs or dict.fromkeys([found("data.features", n) for n in data.features or others], _AUTO)
    inferred = named and _AUTO in inputs.values()
    left_out: dict[str, str] = {}
    if inferred and earlier and earlier.model_takes == "dict":
        # Today's rows might be read otherwise, and the earlier model's weights would then not fit.
        left_out = {name: reason for name, reason in earlier.left_out.items() if inputs.get(name) == _AUTO}
        known = {each.name: Typed(type=each.type) for each in earlier.inputs if inputs.get(each.name) == _AUTO}
        order = inputs if data.declared_inputs else known | inputs
        inputs = {name: known.get(name, inputs[name]) for name in order if name not in left_out}
    open_names = [name for name, typed in (inputs | labels).items() if typed == _AUTO or not named]
    sample = sample_columns(work, parts, open_names) if open_names else {}

    reads_text = named or not parts[0].origin.has_types
    chosen: dict[str, Typed] = {}
    for name, typed in inputs.items():
        kind = (
            None if typed != _AUTO else input_type(name, sample[name]) if named else _packed(sample[name], reads_text)
        )
        if isinstance(kind, LeftOut):
            left_out[name] = kind.reason
        else:
            chosen[name] = Typed(type=kind) if kind else typed
    if not chosen:
        reasons = "".join(f" '{name}' is {reason}." for name, reason in list(left_out.items())[:5])
        raise Undecided(
            f"{parts[0].origin.name} has no column to learn from beside its label.{reasons} Add the inputs."
        )
    return Roles(
        inputs=_keyed_inputs(chosen, work),
        labels=[
            TypedColumn.of("data.label", name, label_key(n), _label(name, typed, sample.get(name), named, reads_text))
            for n, (name, typed) in enumerate(labels.items())
        ],
        weight=TypedColumn.of("data.weight", data.weight, ROW_WEIGHT, Typed(type="weight")) if data.weight else None,
        id=identifier,
        left_out=left_out,
        inferred=inferred,
    )


def _keyed_inputs(inputs: dict[str, Typed], work: Workspace) -> list[TypedColumn]:
    transform, keys = work.recipe.transform, {name: input_key(number) for number, name in enumerate(inputs)}
    images = [name for name, typed in inputs.items() if typed.type == "image"]
    changed: dict[str, Any] = transform.model_dump(exclude_defaults=True)
    if work.recipe.names_inputs and changed and len(images) != 1:
        raise InputError(f"transform applies to a table with one image column, and this has {len(images)}. Remove it.")
    if images:
        keys[images[0]] = IMAGE
        options = {option: changed[key] for key, option in (("resize", "size"), ("color", "color")) if key in changed}
        inputs = inputs | {images[0]: Typed.model_validate(options | inputs[images[0]].model_dump())}
    return [TypedColumn.of("data.inputs", name, keys[name], typed) for name, typed in inputs.items()]


def _packed(values: pa.Array, reads_text: bool) -> str:
    if arrow.is_time(values.type):
        return "unscaled_dates"
    if not arrow.is_text(values.type):
        return "unscaled"
    spelt = spelt_as(values) if reads_text else None
    return "one_hot" if spelt is None else "unscaled" if spelt[0] == "numbers" else "unscaled_dates"


def _label(name: str, typed: Typed, values: pa.Array | None, named: bool, reads_text: bool) -> Typed:
    if values is None:
        return typed
    kind = label_type(values, reads_text, named) if typed == _AUTO else typed.type
    if kind == "class" and named:
        spellings: dict[str, str] = {}
        for text in arrow.as_texts(values).texts.to_pylist():
            plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
            if len(text) > 1 and (other := spellings.setdefault(plain, text)) != text:
                raise InputError(
                    f"The label '{name}' has both {other!r} and {text!r}. Spell the class one way or, if they are two "
                    f"classes, write data.label as {{{name}: class}}."
                )
    if kind == "class" and not reads_text and arrow.is_text(values.type):
        return Typed(type="text_class")
    return Typed.model_validate({"type": kind} | ({"standardise": False} if kind == "number" and not named else {}))
