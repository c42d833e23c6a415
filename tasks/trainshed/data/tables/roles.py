"""Decides which columns of a table are inputs, labels, the weight and the id, and the type of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from trainshed.config.data import AUTO, Typed
from trainshed.config.settings import suggestion
from trainshed.data.column_types import INPUT_TYPES, column_type
from trainshed.data.columns.column_type import BadValue, ColumnType
from trainshed.data.columns.values import is_list, is_text
from trainshed.data.labels.kind import LabelType
from trainshed.data.notes import warn
from trainshed.data.plan import DataPlan
from trainshed.data.readers.rows import Names, ReadOptions
from trainshed.data.shards.schema import IMAGE, ROW_WEIGHT, Field, Schema, Spelling, input_key, label_key
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.sample import column_names, sample_columns
from trainshed.data.tables.type_inference import UNIQUE, LeftOut, input_type, label_type
from trainshed.data.tables.workspace import Undecided, Workspace
from trainshed.errors import InputError

_LISTED_NAMES = 60
_OPEN_LABELS = ("auto", "class", "classes")


@dataclass(frozen=True)
class TypedColumn:
    """A column of the user's table, with its key in a batch, its type and its spelling."""

    name: str
    key: str
    typed: Typed
    type: ColumnType
    spelling: Spelling

    @classmethod
    def trained(cls, role: str, field: Field, missing: tuple[str, ...] = ()) -> "TypedColumn":
        """Returns a model's column. `missing` is what `data.csv.missing` lists now."""
        typed = Typed.model_validate(field.declared or {"type": field.type})
        spelling = field.spelling.model_copy(update={"missing": missing})
        return cls(field.name, field.key, typed, column_type(role, field.name, typed), spelling)


@dataclass(frozen=True)
class Roles:
    """What each column of a table is for."""

    inputs: list[TypedColumn]
    labels: list[TypedColumn] = field(default_factory=list)
    weight: TypedColumn | None = None
    id: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    inferred: bool = False
    time: TypedColumn | None = None
    """What `data.split_by.time` names. It need not be an input."""

    @property
    def columns(self) -> list[TypedColumn]:
        return [*self.inputs, *self.labels, *([self.weight] if self.weight else [])]

    @property
    def spelt(self) -> dict[str, str]:
        """The columns that hold `numbers` or `dates`."""
        read = [*self.columns, *filter(None, [self.time])]
        return {each.name: str(each.type.reads) for each in read if each.type.reads in ("numbers", "dates")}

    def with_spellings(self, spellings: Mapping[str, Spelling]) -> "Roles":
        def spelt(column: TypedColumn) -> TypedColumn:
            return replace(column, spelling=spellings.get(column.name, column.spelling))

        inputs, labels = list(map(spelt, self.inputs)), list(map(spelt, self.labels))
        weight, time = self.weight and spelt(self.weight), self.time and spelt(self.time)
        return replace(self, inputs=inputs, labels=labels, weight=weight, time=time)

    @classmethod
    def trained(cls, schema: Schema, missing: tuple[str, ...], labelled: bool = False) -> "Roles":
        """Returns a model's inputs and, if the rows are `labelled`, its labels, weight and id."""
        inputs = [TypedColumn.trained("data.inputs", each, missing) for each in schema.inputs]
        if not labelled:
            return cls(inputs)
        labels = [TypedColumn.trained("data.label", each, missing) for each in schema.labels]
        weight = TypedColumn.trained("data.weight", schema.weight, missing) if schema.weight else None
        return cls(inputs, labels, weight, schema.id)


def prediction_id(schema: Schema, stated: str | None, parts: Sequence[TablePart]) -> str | None:
    """Returns the column that names the rows of a prediction, if they have one."""
    wanted = stated or schema.id or "id"
    is_id = stated or not Names(each.name for each in schema.inputs).find(wanted)
    return wanted if is_id and all(part.has(wanted) for part in parts) else None


def read_options(work: Workspace) -> ReadOptions:
    """Says what to read for training. Where the plan lists the inputs, no other column is read."""
    plan = work.plan
    others = [*plan.labels, *plan.kept, *filter(None, [plan.weight, plan.split_by.column]), plan.id or "id"]
    columns = (*plan.inputs, *others) if plan.inputs and not plan.prepare else None
    return ReadOptions(columns, (*plan.labels, *plan.inputs), plan.csv, work.piece_bytes, plan.table)


def missing_column(key: str, part: TablePart, name: str) -> InputError:
    advice = suggestion(name, part.schema.names)[: 40 * _LISTED_NAMES]
    if part.origin.format == "csv":
        advice += " If the file has no header, list its columns in data.csv.names."
    return InputError(f"{key}: {part.origin.name} has no column '{name}'. {advice}")


def require_columns(parts: PartsBySplit, roles: Roles, split_by: str | None = None) -> None:
    """Refuses a file that lacks a column. A format that does not list its columns may leave out an empty input."""
    needed = {each.name: "data.label" for each in roles.labels} | {each.name: "data.inputs" for each in roles.inputs}
    needed |= {roles.weight.name: "data.weight"} if roles.weight else {}
    needed |= {roles.id: "data.id"} if roles.id else {}
    if split_by and (lacking := [part for part in parts.get("train", ()) if not part.has(split_by)]):
        raise missing_column("data.split_by", lacking[0], split_by)
    for split in parts.values():
        kinds = list({(tuple(part.schema.names), *part.origin.path_values): part for part in reversed(split)}.values())
        absent = {name: None for name in needed if not any(part.has(name) for part in kinds)}
        for name, key in needed.items():
            if lacking := [part for part in kinds if part.origin.lists_columns and not part.has(name)]:
                remedy = " Other files have it: add it to all, or to data.exclude." * (name not in absent)
                raise InputError(f"{missing_column(key, lacking[-1], name)}{remedy}")
            if name in absent and (key != "data.inputs" or all(each.name in absent for each in roles.inputs)):
                raise missing_column(key, split[0], name)
        if absent:
            origin = split[0].origin.name
            warn(origin, f"{origin}: no row has a value for {', '.join(map(repr, absent))}.")


def decide_roles(work: Workspace, parts: Sequence[TablePart], earlier: Schema | None) -> Roles:
    """Finds the plan's columns in the training rows, and infers the types that it leaves open."""
    plan, names = work.plan, column_names(parts)
    present, base = Names(names), Spelling(missing=plan.csv.missing)

    def found(key: str, name: str) -> str:
        if not (present.find(name) or parts[0].has(name)):
            raise missing_column(key, parts[0], name)
        return present.find(name) or name

    taken = {found("data.label", name) for name in plan.labels} | {found("data.exclude", n) for n in plan.exclude}
    taken |= {found("data.weight", plan.weight)} if plan.weight else set()
    listed = {found("data.inputs", name) for name in plan.inputs}
    identifier = found("data.id", plan.id) if plan.id else present.find("id")
    identifier = None if not plan.id and identifier in taken | listed else identifier
    # pandas stores its index under such a name.
    others = [name for name in names if name not in {*taken, identifier} and not name.startswith("__index_level_")]
    inputs, left_out = _as_before(plan.inputs or dict.fromkeys(others, AUTO), plan, earlier)
    leading = _leading_label(plan)
    partner = leading[1].partner if leading else None
    if partner and partner not in inputs:
        found("data.label", partner)
        raise InputError(
            f"data.label names '{partner}', which is no input. Spell it as there, or add it to the inputs."
        )
    undecided = [name for name, typed in inputs.items() if typed == AUTO and name != partner]
    open_names = [*undecided]
    open_names += [name for name, typed in plan.labels.items() if typed.type in _OPEN_LABELS]
    split_column = plan.split_by.column and found("data.split_by", plan.split_by.column)
    open_names += [split_column] if split_column and plan.split_by.time and split_column not in open_names else []
    sample = sample_columns(work, parts, open_names) if open_names else {}
    for name in undecided:
        kind = input_type(name, sample[name], base, is_wanted=name in plan.inputs)
        if isinstance(kind, LeftOut):
            left_out[name] = kind.reason
            del inputs[name]
        else:
            inputs[name] = Typed(type=kind)
    origin = parts[0].origin
    if not inputs:
        reasons = "".join(f" '{name}' is {reason}." for name, reason in list(left_out.items())[:5])
        raise Undecided(f"{origin.name} has no column to learn from beside its label.{reasons} Add the inputs.")
    inputs = leading[1].typed_inputs(leading[0], inputs) if leading else inputs

    def column(role: str, name: str, key: str, typed: Typed, options: Mapping[str, Any] = {}) -> TypedColumn:
        options = {**options, "is_fitting": True} if typed.type == "image" else options
        kind = column_type(role, name, Typed.model_validate(typed.model_dump() | dict(options)))
        return TypedColumn(name, key, typed, kind, base)

    def label(number: int, name: str, typed: Typed) -> TypedColumn:
        try:
            if typed.type in _OPEN_LABELS:
                typed = _label(name, typed, sample[name], base, origin.format != "csv")
        except BadValue as error:
            raise Undecided(f"{origin.name}: the label '{name}' {error.problem.replace('NAME', name)}.") from None
        return column("data.label", name, label_key(number), typed, plan.pretrained.get(name, {}))

    def time(name: str) -> TypedColumn:
        stated = inputs.get(name, AUTO).type
        kind = stated if stated in ("number", "datetime") else input_type(name, sample[name], base, is_wanted=True)
        if kind not in ("number", "datetime"):
            raise Undecided(
                f"data.split_by: the column '{name}' of {origin.name} holds neither dates nor numbers. "
                "Name one that does, or convert it in data.prepare."
            )
        return column("data.inputs", name, "time", Typed(type=str(kind)))

    keyed = _keyed_inputs(inputs, plan)
    fetched = {name: plan.pretrained.get(typed.options.get("model_of", name), {}) for name, typed in inputs.items()}
    return Roles(
        inputs=[column("data.inputs", name, *keyed[name], fetched[name]) for name in inputs],
        labels=[label(number, *item) for number, item in enumerate(plan.labels.items())],
        weight=column("data.weight", plan.weight, ROW_WEIGHT, Typed(type="weight")) if plan.weight else None,
        id=identifier,
        left_out=left_out,
        inferred=(not plan.inputs or AUTO in plan.inputs.values()) and not leading,
        time=time(split_column) if split_column and plan.split_by.time else None,
    )


def _leading_label(plan: DataPlan) -> tuple[str, LabelType] | None:
    """Returns the label that has a say in the inputs' types, if there is one, with its name."""
    stated = {name: typed for name, typed in plan.labels.items() if typed.type not in _OPEN_LABELS}
    types = ((name, column_type("data.label", name, typed)) for name, typed in stated.items())
    return next(((name, each) for name, each in types if isinstance(each, LabelType)), None)


def _as_before(
    inputs: dict[str, Typed], plan: DataPlan, earlier: Schema | None
) -> tuple[dict[str, Typed], dict[str, str]]:
    """Gives open columns the types that they have in the model to start from, whose weights would else not fit.

    Returns them, and the keys that it left out. A column that was empty or constant then may be of use now.
    """
    if earlier is None:
        return dict(inputs), {}
    keys = {name: why for name, why in earlier.left_out.items() if why == UNIQUE and name not in plan.inputs}
    known = {e.name: Typed(type=e.type) for e in earlier.inputs if inputs.get(e.name) == AUTO and e.type in INPUT_TYPES}
    order = inputs if plan.inputs else known | inputs
    left_out = {name: why for name, why in keys.items() if name in inputs}
    return {name: known.get(name, inputs[name]) for name in order if name not in left_out}, left_out


def _keyed_inputs(inputs: dict[str, Typed], plan: DataPlan) -> dict[str, tuple[str, Typed]]:
    """Gives each input its key in a batch, and the first image what `transform` says of it."""
    keyed = {name: (input_key(number), typed) for number, (name, typed) in enumerate(inputs.items())}
    images = [name for name, typed in inputs.items() if typed.type == "image"]
    if plan.transforms and len(images) != 1:
        raise InputError(f"transform applies to a table with one image column, and this has {len(images)}. Remove it.")
    if images:
        stated = {key: value for key, value in inputs[images[0]].model_dump().items() if value != "auto"}
        keyed[images[0]] = IMAGE, Typed.model_validate(plan.image | stated)
    return keyed


def _label(name: str, typed: Typed, values: pa.Array, spelling: Spelling, has_types: bool) -> Typed:
    kind = label_type(values, spelling, typed.type, name) if typed.type != "class" else "class"
    options: dict[str, Any] = {"inferred": True} if typed == AUTO and kind == "class" else {}
    if kind in ("class", "classes", "guessed_class"):
        items = values.flatten() if is_list(values.type) else values
        options |= typed.options | ({"as_text": True} if has_types and is_text(items.type) else {})
    return Typed.model_validate(options | {"type": kind})
