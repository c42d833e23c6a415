"""Checks that `load` and the signature `raw` read a file's rows as prepare did, and names the column where not."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.columns.image import read_cell
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.values import as_texts, is_list, padded, present_items
from trainshed.data.columns.vector import dense
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.readers.image_encoding import stored_file
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field
from trainshed.data.tables.examples import read_examples
from trainshed.data.tables.given_rows import RowEncoder, given_parts
from trainshed.errors import InputError, TrainshedError
from trainshed.inference.raw.columns import RawColumn
from trainshed.inference.raw.images import is_readable
from trainshed.inference.raw.signature import RawSignature
from trainshed.training.images.batches import CentralViews
from trainshed.training.interfaces import Array

# Prepare may have shrunk a large photograph, and compressed it again.
_MEAN_LEVELS = 6
_REMEDY = "Give the column another type in data.inputs, or convert it in data.prepare, and please report this."


@dataclass(frozen=True)
class ServedRows:
    """Some of a file's rows in each form: for `load`, for `raw`, and as they were prepared for scoring."""

    dicts: list[dict[str, Any]]
    tensors: dict[str, Array]
    batch: Columns
    limits: list[str]
    """What these rows show that `raw` cannot take."""


def checked_rows(prepared: Prepared, recipe: Recipe, raw: RawSignature) -> ServedRows | None:
    """Raises an error unless both served forms encode the prepared data's examples as its shards have them."""
    if (examples := read_examples(prepared)) is None:
        return None
    cells, schema, pixels = examples[0], prepared.schema, CentralViews(prepared.schema)
    stored, dicts, tensors, limits = pixels(examples[1]), cells.to_pylist(), {}, list[str]()
    try:
        encoder = RowEncoder(schema.for_prediction(), recipe.data, prepared.folder)
        loaded = pixels(encoder.encoded(list(given_parts(dicts, cells.column_names))))
    except InputError as error:
        raise TrainshedError(f"`load` refuses rows that were prepared for scoring. {error} {_REMEDY}") from None
    for field in schema.inputs:
        values = cells[field.name].combine_chunks()
        if column := raw.columns.get(field.name):
            tensors[field.name] = _as_tensor(column, values, stored[field.key], limits.append)
        else:
            tensors |= {field.input_name(extra): stored[field.key_of(extra)] for extra in ("", *field.extras)}
        _compare("`load`", field, values, stored, loaded)
    found = _by_raw(raw, schema.inputs, tensors)
    for field in schema.inputs if raw.specs else ():
        _compare("The signature `raw`", field, cells[field.name].combine_chunks(), stored, found)
    images = {key: loaded[key] for key in schema.encoded_keys}
    tensors = {name: np.asarray(tensors[name], spec.dtype.as_numpy_dtype) for name, spec in raw.specs.items()}
    return ServedRows(dicts, tensors, prepared.packer(stored | images), sorted(set(limits)))


def _by_raw(raw: RawSignature, fields: Sequence[Field], tensors: Mapping[str, Array]) -> Mapping[str, Any]:
    try:
        return raw.encoded_fields(fields, tensors)
    except tf.errors.InvalidArgumentError as error:
        # One by one, to find the column.
        for field in fields if len(fields) > 1 else ():
            _by_raw(raw, [field], tensors)
        raise TrainshedError(
            f"The signature `raw` refuses the column '{fields[0].name}'. {error.message} {_REMEDY}"
        ) from None


def _compare(form: str, field: Field, cells: pa.Array, stored: Columns, served: Mapping[str, Any]) -> None:
    for key in map(field.key_of, ("", *field.extras)):
        wanted, found = (np.asarray(each[key], np.float64).reshape(len(cells), -1) for each in (stored, served))
        gaps = np.abs(found - wanted)
        differs = (
            gaps.mean(axis=1) > _MEAN_LEVELS
            if field.type == "image"
            else ~(gaps <= 1e-4 + 1e-6 * np.abs(wanted)).all(axis=1)
        )
        if differs.any():
            cell = "an image" if field.type == "image" else f"the cell {cells[differs.argmax()].as_py()!r:.80}"
            raise TrainshedError(
                f"{form} reads the column '{field.name}' otherwise than prepare did, as in {cell}. The served model "
                f"would not be the one that is scored. {_REMEDY}"
            )


def _as_tensor(column: RawColumn, cells: pa.Array, stored: Array, note: Callable[[str], None]) -> Array:
    """Returns a column's cells as a caller of `raw` would give them."""
    field, spec = column.field, column.spec
    if field.declared["type"] == "image":
        return np.array([_as_file(cell, field, note) for cell in cells.to_pylist()], object)
    if field.declared["type"] == "blob_image":
        return np.array([bytes(np.array(c, np.int8) if isinstance(c, list) else c) for c in cells.to_pylist()], object)
    if field.type == "number":
        if spec.dtype != tf.string:
            return np.asarray(as_numbers(cells, column.spelling).to_numpy(zero_copy_only=False))
        if not pa.types.is_string(cells.type):
            # A number from a file of another format, as the training files would have written it.
            mark = "," if column.spelling.decimal == "comma" else "."
            return np.array(
                [f"{x:.16e}".replace(".", mark) for x in np.asarray(as_numbers(cells, column.spelling))], object
            )
    if field.type == "vector":
        return dense(column.type.cleaned(cells, column.spelling), tuple(filter(None, field.column.shape)))
    if spec.dtype != tf.string:
        return stored
    if field.type == "sequence" and (is_list(cells.type) or spec.shape.rank == 2):
        lengths, items = present_items(column.type.cleaned(cells, column.spelling), column.type.separator)
        rows = np.array(["", *items.texts.to_pylist()], object)[
            padded(lengths, items.indices + 1, max(1, lengths.max()))[0]
        ]
        return (
            rows
            if spec.shape.rank == 2
            else np.array([(column.type.separator or ",").join(filter(None, row)) for row in rows], object)
        )
    return np.array([text or "" for text in as_texts(cells).array.to_pylist()], object)


def _as_file(cell: Any, field: Field, note: Callable[[str], None]) -> bytes:
    if not cell or (isinstance(cell, bytes) and is_readable(cell)):
        return cell or b""
    if isinstance(cell, bytes):
        note(f"For '{field.name}', the signature raw takes JPEG, PNG and WebP files. Convert other images to PNG.")
    return stored_file(read_cell(0, cell, field.encoded)[0], None, None)
