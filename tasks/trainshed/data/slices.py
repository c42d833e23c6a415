"""Groups scored rows by the values of a column, for `evaluate.slices`."""

import json
import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from trainshed.config.settings import suggestion
from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array
from trainshed.data.columns.lookup import numbers_among
from trainshed.data.loader.row_sample import RowSample
from trainshed.data.readers.rows import Names
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field, Schema, Spelling
from trainshed.errors import InputError

MISSING, UNSEEN, OTHER = "(missing)", "(unseen)", "(other)"
_MOST_VALUES, _RANGES = 20, 4
_MOST_VALUES_BY_DEFAULT = 12

Groups = dict[str, Array]
"""The rows of each value."""


def sliced_input(schema: Schema, name: str) -> Field:
    """Returns the input that a recipe wants the scores sliced by, or refuses it."""
    inputs = {each.name: each for each in schema.inputs}
    if (found := Names(inputs).find(name)) is None:
        if left := Names(schema.left_out).find(name):
            raise InputError(f"evaluate.slices: '{left}' is {schema.left_out[left]}. Name another column.")
        raise InputError(f"evaluate.slices: there is no column '{name}'. {suggestion(name, inputs)[:2000]}")
    field = inputs[found]
    if not (field.type in ("number", "datetime") or (field.type in ("category", "id") and field.file)):
        raise InputError(
            f"evaluate.slices: '{found}' ({field.type}, {field.about}) has no values to group the rows by. "
            "Name a category, a number or a date."
        )
    return field


def categories_of_few_values(schema: Schema) -> list[str]:
    is_few = range(4, _MOST_VALUES_BY_DEFAULT + 3)
    return [each.name for each in schema.inputs if each.type == "category" and each.file and each.column.size in is_few]


def _by_value(names: list[str], indices: Array, wanted: str | None) -> Groups:
    """The commonest values get a group each, and so does the `wanted` one."""
    found, counts = np.unique(indices, return_counts=True)
    order = found[np.argsort(-counts, kind="stable")].tolist()
    own = [index for place, index in enumerate(order) if place < _MOST_VALUES or names[index] == wanted]
    groups = {names[index]: np.flatnonzero(indices == index) for index in own}
    return groups | ({OTHER: np.flatnonzero(~np.isin(indices, own))} if len(own) < len(order) else {})


def _by_number(numbers: Array, spelt: Callable[[float], str]) -> Groups:
    """Few numbers get a group each, and many are cut at their quartiles."""
    present = np.flatnonzero(~np.isnan(numbers))
    values = numbers[present]
    if len(edges := np.unique(values)) > _MOST_VALUES:
        edges = np.unique(np.quantile(values, np.arange(1, _RANGES + 1) / _RANGES, method="inverted_cdf"))
    places, groups = np.searchsorted(edges, values), Groups()
    for place in range(len(edges)):
        own = values[places == place]
        name = " to ".join(dict.fromkeys(map(spelt, (own.min(), own.max()))))
        groups[name] = np.union1d(groups.get(name, present[:0]), present[places == place])
    return groups | ({MISSING: np.flatnonzero(np.isnan(numbers))} if len(present) < len(numbers) else {})


def _number(value: float) -> str:
    return f"{value + 0.0:.10g}"


def _day(seconds: float) -> str:
    return str(np.datetime64(round(seconds), "s").astype("datetime64[D]"))


def _of_cells(cells: pa.Array, missing: tuple[str, ...], wanted: str | None) -> Groups:
    column = clean_texts(cells, Spelling(missing=missing))
    numbers = numbers_among(column.texts)
    if np.count_nonzero(used := column.counts) > _MOST_VALUES and not wanted and not np.isnan(numbers[used > 0]).any():
        return _by_number(column.spread(numbers, np.nan), _number)
    return _by_value([MISSING, *column.texts.to_pylist()], column.indices + 1, wanted)


def groups_of(prepared: Prepared, sample: RowSample, name: str, missing: tuple[str, ...], wanted: str | None) -> Groups:
    """Returns the sample's rows by their values in a column. `missing` is what `data.csv.missing` lists."""
    if name in sample.kept:
        return _of_cells(sample.kept[name], missing, wanted)
    field = sliced_input(prepared.schema, name)
    stored = sample.columns[field.key]
    if field.type in ("category", "id"):
        return _by_value([MISSING, UNSEEN, *json.loads(prepared.read(field.file or ""))], stored, wanted)
    (mean, std), is_date = field.scaling, field.type == "datetime"
    is_present = sample.columns[field.key_of("month" if is_date else "bin")] > 0
    # Standardised and stored as float32, a number has kept about five digits of its spread.
    numbers = np.round(stored[:, 0].astype(float) * std + mean, 4 - math.floor(math.log10(std)))
    return _by_number(np.where(is_present, numbers, np.nan), _day if is_date else _number)
