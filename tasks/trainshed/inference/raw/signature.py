"""Adds the signature `raw` to a SavedModel, and says what it cannot hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import FEATURES, Field
from trainshed.data.tables.roles import TypedColumn
from trainshed.inference.export import inputs_from, named_specs
from trainshed.inference.predictions import Decoding
from trainshed.inference.raw.columns import TYPES, RawColumn, encoded_columns, type_of
from trainshed.runs.serving import RawInput
from trainshed.training.interfaces import Tensor


def _obstacle(field: Field) -> str | None:
    """Returns what the graph cannot do with a column, and what the caller gives instead."""
    if type_of(field) == "word_list":
        return "the splitting of words into tokens. Give it the arrays that docs/labels.md describes, or use `load`"
    if type_of(field) not in TYPES:
        return f"the column type {field.type}. Give it what that class's encode returns, with the state in {field.file}"
    if field.type == "text" and (field.declared.get("tokenizer") or field.declared.get("encoder")):
        return (
            f"a subword tokenizer. Encode the text with tokenizers.Tokenizer.from_file('{field.file}'), truncated and "
            f"padded to {field.column.shape[0]} with its own padding token, and give the ids and the attention mask"
        )
    if field.type == "image" and (field.column.dtype != "uint8" or field.column.shape[-1] not in (1, 3)):
        return f"a decoder for images of {field.column.dtype} with {field.column.shape[-1]} channels. Give the pixels"
    return None


class RawSignature:
    """The function from cells, as a file has them, to the columns of a prediction."""

    def __init__(self, prepared: Prepared, recipe: Recipe, decoding: Decoding) -> None:
        self._schema, self._packer, self._decoding = prepared.schema, prepared.packer, decoding
        self.columns: dict[str, RawColumn] = {}
        """Those that the graph encodes itself."""
        self.outputs: Mapping[str, Tensor] = {}
        self.limits: list[str] = [limit for head in decoding.heads for limit in head.limits]
        if function := recipe.data.prepare:
            self.limits.append(f"No form of the model holds {function}. Give it the columns that function returns.")
        specs = {}
        for field in prepared.schema.inputs if decoding.heads[0].has_raw else ():
            if obstacle := _obstacle(field):
                self.limits.append(f"For '{field.name}', the signature raw cannot hold {obstacle}.")
                for extra, column in ({"": field.column} | field.extras).items():
                    dtype = "int32" if extra else column.dtype
                    specs[field.input_name(extra)] = tf.TensorSpec((None, *column.shape), dtype)
                continue
            typed = TypedColumn.trained("data.inputs", field, recipe.data.csv.missing)
            file = prepared.read(field.file) if field.file else None
            self.columns[field.name] = RawColumn(field, typed.type, file, typed.spelling)
            specs[field.name] = self.columns[field.name].spec
        self.specs = named_specs(specs)

    @property
    def inputs(self) -> dict[str, RawInput]:
        return {
            column: RawInput(name=spec.name, dtype=spec.dtype.name, shape=tuple(spec.shape))
            for column, spec in self.specs.items()
        }

    def encoded_fields(self, fields: Sequence[Field], given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns some inputs and their extras, by their keys in a batch."""
        own = encoded_columns([self.columns[each.name] for each in fields if each.name in self.columns], given)
        return {
            field.key_of(extra): own[field.name][extra] if field.name in own else given[field.input_name(extra)]
            for field in fields
            for extra in ("", *field.extras)
        }

    def encoded(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns a batch as the loader would give it."""
        batch = self.encoded_fields(self._schema.inputs, given)
        features = []
        for block in self._packer.blocks:
            stored = tf.reshape(batch[block.field.key], (-1, math.prod(filter(None, block.field.column.shape))))
            stored, (mean, std) = tf.cast(stored, tf.float64), block.scaling
            if block.indices is None:
                features.append(stored[:, : len(block.names)] * std + mean)
            else:
                features.append(tf.cast(tf.reduce_any(stored[..., None] == block.indices, axis=1), tf.float64))
        return {FEATURES: tf.concat(features, axis=1)} if features else batch

    def add_to(self, archive: Any, serve: Any) -> None:
        def raw(given: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
            wanted = serve.input_signature[0]
            self.outputs = self._decoding(
                self.encoded(given), lambda each: serve(inputs_from(each, self._schema, wanted))
            )
            return self.outputs

        for head in self._decoding.heads:
            head.add_endpoints(archive)
        if self.specs:
            # AutoGraph would spend seconds on code that needs none.
            archive.add_endpoint("raw", tf.autograph.experimental.do_not_convert(raw), [self.specs])
