"""The label `text`: what a pretrained generator should write, given the row's inputs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.config.data import Typed
from trainshed.config.pretrained import PretrainedOptions, pretrained_columns
from trainshed.config.recipe import Recipe
from trainshed.data.columns.column_type import Array, BadValue, Encoder, Fit
from trainshed.data.columns.prompt import AS_THEY_ARE, PADDING, generator_in, plain_texts, tokenizer_settings
from trainshed.data.columns.sequence import Length
from trainshed.data.columns.statistics import Extremes
from trainshed.data.columns.text import compiled
from trainshed.data.columns.values import EMPTY, padded, refuse_any
from trainshed.data.columns.word_list import ragged
from trainshed.data.labels.kind import STANDS_ALONE, Kind, LabelType, Rowwise, some_training_rows, stored
from trainshed.data.pretrained.description import CONFIG, GENERATOR_FILES, TOKENIZER
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field, Schema, Spelling, input_name
from trainshed.errors import InputError
from trainshed.runs.scores import COUNT
from trainshed.spec import Column
from trainshed.store import Location

_LEAST_WIDTH = 64


def _tokens(tokenizer: Any, values: pa.Array) -> list[list[int]]:
    options = {"add_special_tokens": False, "encode_special_tokens": True, **AS_THEY_ARE}
    return [each.ids for each in tokenizer.encode_batch(values.to_pylist(), **options)]


class Answer(LabelType, PretrainedOptions):
    """Text. It is stored as its tokens, the token that ends a turn, and then -1.

    Its file holds the generator's small files by name, to publish them with the tuned weights.
    """

    encoder_source: Annotated[str, Limits(min_length=1)] = Limits(alias="from")
    max_length: Length | None = None

    def typed_inputs(self, name: str, inputs: Mapping[str, Typed]) -> dict[str, Typed]:
        for column, typed in inputs.items():
            if typed.type in ("image", "vector", "blob") or ":" in typed.type or typed.options.keys() - {"max_length"}:
                raise InputError(
                    f"The generator of '{name}' reads its inputs as plain text, and '{column}' is a {typed.type} "
                    "or has options. Remove those, or the column from the inputs."
                )
        first, *others = inputs
        prompt = inputs[first].options | {"type": "prompt", "model_of": name, "others": others}
        return {first: Typed.model_validate(prompt)} | dict.fromkeys(others, Typed(type="prompt_part"))

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        texts = plain_texts(values, spelling)
        refuse_any([not text for text in texts], EMPTY)
        return pa.array(texts, pa.string())

    def observe(self, values: pa.Array) -> Any:
        return Extremes.of(1.0 + ragged(_tokens(compiled((Location(self.source) / TOKENIZER).read()), values))[0])

    def fit(self, statistics: Extremes) -> Fit:
        folder, model = Location(self.source), generator_in(self.source)
        names = [name for name in (CONFIG, TOKENIZER, *GENERATOR_FILES) if (folder / name).is_file()]
        files = {name: (folder / name).read().decode() for name in names}
        stated = tokenizer_settings(folder).get("eos_token")
        end = compiled(files[TOKENIZER].encode()).token_to_id(stated) if stated else model.config.get("eos_token_id")
        if end is None:
            raise BadValue(0, "has a generator that names no eos_token, so no answer could end. Use another model")
        # Later rows may be longer, and none is cut.
        width = min(self.max_length or max(_LEAST_WIDTH, 2 * int(statistics.high)), model.most_tokens - 1)
        fitted = STANDS_ALONE | {
            "unit": "tokens",
            "is_given": True,
            "end": int(np.ravel(end)[-1]),
            "most_tokens": model.most_tokens,
            "tokenizer": hashlib.sha256(files[TOKENIZER].encode()).hexdigest(),
        }
        column, about = Column((width,), "int32", "text", model.config["vocab_size"]), f"text of up to {width} tokens"
        return Fit({"column": column, "fitted": fitted, "about": about}, json.dumps(files).encode())

    def beside(self, label: Field, inputs: Sequence[Field]) -> Field:
        return label.model_copy(
            update={"input": input_name(label.name), "fitted": label.fitted | {"of": inputs[0].name}}
        )

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        tokenizer, width = compiled(json.loads(file or b"{}")[TOKENIZER].encode()), field.column.shape[0] or 1

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, tokens = ragged([[*row, field.fitted["end"]] for row in _tokens(tokenizer, values)])
            problem = f"has {{}} tokens, and the model takes {width}. Shorten it, or raise the label's max_length"
            refuse_any(lengths > width, problem, pa.array(lengths))
            return {"": padded(lengths, tokens, width, filler=PADDING)[0]}

        return encode

    def check(self, label: Field, own: Mapping[str, Array], partner: Mapping[str, Array]) -> None:
        lengths = np.sum([(tokens != PADDING).sum(axis=1) for tokens in (*own.values(), *partner.values())], axis=0)
        problem = (
            f"has {{}} tokens with its prompt, and the generator takes {label.fitted['most_tokens']}. Shorten them"
        )
        refuse_any(lengths > label.fitted["most_tokens"], problem, pa.array(lengths))


class TextKind(Kind):
    head = "text:TextHead"
    types: ClassVar = {"text": Answer}
    builder = "trainshed.models.default:generator"
    headline = ("perplexity",)
    offered = ("perplexity", "rouge_l")
    sampled = ("rouge_l",)
    generates = stands_alone = True

    def always(self, label: Field) -> Sequence[str]:
        return self.offered

    def rule(self, recipe: Recipe, schema: Schema, rows: float) -> dict[str, Any]:
        rate = pretrained_columns(recipe.data)[schema.label.name].own_rate or 1e-3
        return {"batch_size": 16, "learning_rate": rate, "clip_norm": 1.0, "epochs": 3}

    def unhonoured(self, recipe: Recipe) -> dict[str, Any]:
        return {"train.loss": recipe.train.loss, "export.onnx": recipe.export.onnx}

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Predicts each token as often as the training answers have it. One that they lack counts as seen once."""
        size = label.column.size or 0
        counts = np.sum([np.bincount(e[e != PADDING], minlength=size) for e in some_training_rows(prepared, label)], 0)
        losses = np.append(-np.log(np.maximum(counts, 1) / counts.sum()), 0)

        def scored(table: pa.Table) -> dict[str, Array]:
            tokens = stored(table, label)
            return {COUNT: (tokens != PADDING).sum(axis=1), "loss": losses[tokens].sum(axis=1)}

        return scored

    def for_comparison(self, ours: Field, theirs: Field) -> Field:
        if ours.fitted["tokenizer"] != theirs.fitted["tokenizer"]:
            raise InputError("It has another tokenizer, so its loss for each token is another measure.")
        return theirs.model_copy(update={"name": ours.name, "input": theirs.input_name()})
