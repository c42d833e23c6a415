"""The input of a label `text`: a row's inputs as one message, in the generator's own template and tokens."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import Field as Limits

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.sequence import Length
from trainshed.data.columns.statistics import Extremes
from trainshed.data.columns.text import compiled
from trainshed.data.columns.values import is_list, padded, refuse_any, value_type
from trainshed.data.columns.word_list import as_word_lists, ragged
from trainshed.data.pretrained.description import CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, GeneratorModel, describe
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column
from trainshed.store import Location

PADDING = -1
AS_THEY_ARE = {"padding": None, "truncation": None}
_LEAST_WIDTH = 256
_MESSAGE = "\ue000message\ue000"


def plain_texts(values: pa.Array, spelling: Spelling) -> list[str]:
    """Returns cells of any type as trimmed texts. A word such as `None` stays a word."""
    if is_list(value_type(values)):
        return [", ".join(row) for row in as_word_lists(values).to_pylist()]
    return [text or "" for text in clean_texts(values, spelling, keeps_spaces=True, na_words=False).array.to_pylist()]


def tokenizer_settings(folder: Location) -> dict[str, Any]:
    """Returns `tokenizer_config.json`, with its special tokens as texts."""
    settings = json.loads((folder / TOKENIZER_CONFIG).read()) if (folder / TOKENIZER_CONFIG).is_file() else {}
    tokens = {key: each for key, each in settings.items() if key.endswith("_token")}
    return dict(settings | {key: each["content"] for key, each in tokens.items() if isinstance(each, dict)})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _frame(folder: Location) -> dict[str, Any]:
    """Returns what stands before and after a user's message. Without a chat template, a line break ends it."""
    settings = tokenizer_settings(folder)
    template = (folder / CHAT_TEMPLATE).read().decode() if (folder / CHAT_TEMPLATE).is_file() else None
    if isinstance(template := template or settings.get("chat_template"), list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if not template:
        return {"before": "", "after": "\n", "has_template": False}
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    given = {key: each for key, each in settings.items() if key.endswith("_token")} | {"raise_exception": _refuse}
    try:
        chat = {"messages": [{"role": "user", "content": _MESSAGE}], "add_generation_prompt": True}
        before, after = jinja.from_string(template).render(given | chat).split(_MESSAGE)
    except (TemplateError, ValueError) as error:
        raise BadValue(0, f"has a generator whose chat template fails on one message ({error}). Use another") from None
    return {"before": before, "after": after, "has_template": True}


def prompt_tokens(tokenizer: Any, frame: dict[str, Any], messages: Sequence[str]) -> list[list[int]]:
    """Tokenizes messages within their frame. One that spells a special token, such as the end of a turn, stays text."""

    def ids(texts: Sequence[str], **options: bool) -> list[list[int]]:
        options = {"add_special_tokens": False} | options
        return [each.ids for each in tokenizer.encode_batch(list(texts), **options, **AS_THEY_ARE)]

    opens = {"add_special_tokens": not frame["has_template"]}
    whole = ids([frame["before"] + message + frame["after"] for message in messages], **opens)
    before, after = *ids([frame["before"]], **opens), *ids([frame["after"]])
    both = zip(whole, ids(messages), ids(messages, encode_special_tokens=True), strict=True)
    return [usual if own == as_text else [*before, *as_text, *after] for usual, own, as_text in both]


def generator_in(source: str) -> GeneratorModel:
    model = describe(Location(source), "The generator")
    assert isinstance(model, GeneratorModel)
    return model


class Prompt(ColumnType):
    """The first input, with the others joined to it as lines of `name: value`. Its tokens are followed by -1."""

    source: str = Limits("", alias="from")
    """The generator's folder, while the column is fitted."""
    model_of: str
    others: tuple[str, ...] = ()
    max_length: Length | None = None

    @property
    def joined_with(self) -> Sequence[str]:
        return self.others

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        if not self.others:
            return pa.array(plain_texts(values, spelling), pa.string())
        names, columns = values.type.names, [plain_texts(each, spelling) for each in values.flatten()]
        lines = (
            [f"{n}: {text}" for n, text in zip(names, row, strict=True) if text] for row in zip(*columns, strict=True)
        )
        return pa.array(list(map("\n".join, lines)), pa.string())

    def observe(self, values: pa.Array) -> Any:
        folder = Location(self.source)
        tokens = prompt_tokens(compiled((folder / TOKENIZER).read()), _frame(folder), values.to_pylist())
        return Extremes.of(1.0 * ragged(tokens)[0])

    def fit(self, statistics: Extremes) -> Fit:
        folder, model = Location(self.source), generator_in(self.source)
        # Later rows may be longer, and none is cut.
        width = min(self.max_length or max(_LEAST_WIDTH, 2 * int(statistics.high)), model.most_tokens - 1)
        column, about = (
            Column((width,), "int32", "text", model.config["vocab_size"]),
            f"a prompt of up to {width} tokens",
        )
        return Fit({"column": column, "fitted": _frame(folder), "about": about}, (folder / TOKENIZER).read())

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        tokenizer, width = compiled(file or b""), field.column.shape[0] or 1

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, tokens = ragged(prompt_tokens(tokenizer, field.fitted, values.to_pylist()))
            remedy = "Shorten it or, for training, raise the first input's max_length in data.inputs"
            problem = f"makes a prompt of {{}} tokens, and the model takes {width}. {remedy}"
            refuse_any(lengths > width, problem, pa.array(lengths))
            return {"": padded(lengths, tokens, width, filler=PADDING)[0]}

        return encode


class PromptPart(ColumnType):
    """An input that the prompt reads. It is stored as its number of characters, which shows its drift."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return pa.array(plain_texts(values, spelling), pa.string())

    def fit(self, statistics: Any) -> Fit:
        column = Column((1,), "float32", "text")
        return Fit({"column": column, "fitted": {"is_part": True}, "about": "a line of the prompt"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": np.array([[len(text)] for text in values.to_pylist()], np.float32)}
