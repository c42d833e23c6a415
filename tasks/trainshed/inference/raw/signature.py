"""Adds the signature `raw` to a SavedModel, and says what it cannot hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.columns.lookup import FIRST
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import FEATURES, Field
from trainshed.data.tables.roles import TypedColumn
from trainshed.inference.export import inputs_from, named_specs
from trainshed.inference.predictions import decoded
from trainshed.inference.raw.columns import ENCODERS, RawColumn
from trainshed.runs.serving import RawInput
from trainshed.training.interfaces import Tensor

_LANGUAGE = "A language model has no signature raw. Split its text into words, and give `serve` their ids in vocab.txt."


def _type_of(field: Field) -> str:
    return str(field.declared.get("type", field.type))


def _obstacle(field: Field) -> str | None:
    """Returns what the graph cannot do with a column, and what the caller gives instead."""
    if _type_of(field) not in ENCODERS:
        return f"the column type {field.type}. Give it what that class's encode returns, with the state in {field.file}"
    if field.type == "text" and (field.declared.get("tokenizer") or field.declared.get("encoder")):
        return (
            f"a subword tokenizer. Encode the text with tokenizers.Tokenizer.from_file('{field.file}'), truncated and "
            f"padded to {field.column.shape[0]} with its own padding token, and give the ids and the attention mask"
        )
    if field.type == "image" and (field.column.dtype != "uint8" or field.column.shape[-1] not in (1, 3)):
        return f"a decoder for images of {field.column.dtype} with {field.column.shape[-1]} channels. Give the pixels"
    if field.type == "unscaled" and "mean" not in field.fitted:
        return "a value for empty cells, which this prepared data lacks. Give the numbers, with none missing"
    return None


class RawSignature:
    def __init__(self, prepared: Prepared, recipe: Recipe, are_probabilities: Sequence[bool]) -> None:
        self._schema, self._are_probabilities = prepared.schema, are_probabilities
        self._columns: dict[str, RawColumn] = {}
        self.outputs: Mapping[str, Tensor] = {}
        self.limits: list[str] = [_LANGUAGE] if prepared.schema.source == "text" else []
        if function := recipe.data.prepare:
            self.limits.append(f"No form of the model holds {function}. Give it the columns that function returns.")
        specs = {}
        for field in () if prepared.schema.source == "text" else prepared.schema.inputs:
            if obstacle := _obstacle(field):
                self.limits.append(f"For '{field.name}', the signature raw cannot hold {obstacle}.")
                for extra, column in ({"": field.column} | field.extras).items():
                    dtype = "int32" if extra else column.dtype
                    specs[field.input_name(extra)] = tf.TensorSpec((None, *column.shape), dtype)
                continue
            file, kind = prepared.read(field.file) if field.file else None, TypedColumn.trained("data.inputs", field)
            spelling = prepared.schema.spellings.get(field.name)
            self._columns[field.name] = RawColumn(field, kind.type, file, recipe.data.csv, spelling)
            specs[field.name] = ENCODERS[_type_of(field)][0](field)
        self._specs = named_specs(specs)

    @property
    def inputs(self) -> dict[str, RawInput]:
        return {
            column: RawInput(name=spec.name, dtype=spec.dtype.name, shape=tuple(spec.shape))
            for column, spec in self._specs.items()
        }

    def encoded(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns a batch as the loader would give it."""
        batch: dict[str, Tensor] = {}
        for field in self._schema.inputs:
            if column := self._columns.get(field.name):
                arrays = ENCODERS[_type_of(field)][1](column, given[field.name])
            else:
                arrays = {extra: given[field.input_name(extra)] for extra in ("", *field.extras)}
            batch |= {field.key_of(extra): array for extra, array in arrays.items()}
        if self._schema.model_takes != "packed":
            return batch
        blocks = [
            tf.one_hot(batch[each.key] - FIRST, each.column.size - FIRST) if each.column.size else batch[each.key]
            for each in self._schema.inputs
        ]
        return {FEATURES: tf.concat([tf.cast(block, tf.float64) for block in blocks], axis=1)}

    def add_to(self, archive: Any, serve: Any) -> None:
        def raw(given: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
            inputs = inputs_from(self.encoded(given), self._schema, serve.input_signature[0])
            self.outputs = decoded(serve(inputs), self._are_probabilities, self._schema)
            return self.outputs

        if self._specs:
            # AutoGraph would spend seconds on code that needs none.
            archive.add_endpoint("raw", tf.autograph.experimental.do_not_convert(raw), [self._specs])
