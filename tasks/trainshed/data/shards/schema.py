"""The fitted schema: all that the stages after prepare know about the data."""

import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field as Default
from pydantic import model_validator

from trainshed.config.code_refs import DEFAULT_BUILDERS, builder_of
from trainshed.config.recipe import Recipe
from trainshed.data.shards.upgrades import current_schema
from trainshed.spec import Column
from trainshed.store.records import Record, Versioned

SAMPLE_ID = "SampleID"
IMAGE, FEATURES, TOKENS, LABEL, ROW_WEIGHT = "image", "features", "tokens", "label", "row_weight"
"""Keys in shards and batches. The first label is always `label`, and the first image `image`."""
MIXED_WITH, OWN_SHARE = "mixed_with", "own_share"
"""What mixup adds to a training batch: for each row, the row that was mixed into it, and how much of it is its own."""
VOCABULARY, SCHEMA = "vocab.txt", "schema.json"
SIDE = "trainshed:side"
"""A column that tells where a row goes: TRAINED, SEEN, or for a scored row its block, which its shard keeps."""
TRAINED, SEEN = 255, 254
BLOCKS = 40
"""Scored rows fall into this many blocks, equal and related rows into the same. Their spread gives the intervals."""
NUMBERED = "trainshed:numbered"
"""Among the columns that a key hashes, it stands for a row's number among those that equal it."""
SOURCE = "trainshed:source"
"""A column of JSON with what a prediction needs of a row and the model does not, such as its image's own size."""
LABEL_SUMMARY = "label.npz"
KEPT = "kept:"
"""In a shard, the start of the name of each column that is copied as it is, for a prediction's output or a slice."""


def input_key(number: int) -> str:
    return f"input{number}"


def label_key(number: int) -> str:
    return f"{LABEL}{number or ''}"


def input_name(column: str) -> str:
    """Returns a column's name without the slashes that Keras forbids in the name of an input."""
    return column.replace("/", "_")


class Spelling(Record):
    """How the training files wrote a column's cells. Every cell that the model is given later is read by it."""

    decimal: Literal["point", "comma", "mixed"] | None = None
    dates: Literal["day_first", "month_first", "year_first"] | None = None
    """Where this or `decimal` is None, the training cells did not show it."""
    last_year: int | None = None
    """The latest year that two digits stand for."""
    is_plain: bool = True
    """Whether all its numbers were written as programs write them."""
    needs_text: bool = False
    """Whether codes such as `007` would lose their meaning if they were given as numbers."""
    cleaning: Literal["full", "light", "none"] = "full"
    """How far text is brought to one spelling; `columns.cleaning` has the rules."""
    missing: tuple[str, ...] = ()
    """What `data.csv.missing` lists."""


class _Spelt(Record):
    spelling: Spelling = Spelling()

    def spelt(self, **changes: Any) -> Self:
        """Returns a copy with some keys of the spelling changed."""
        return self.model_copy(update={"spelling": self.spelling.model_copy(update=changes)})


class SourceColumn(_Spelt):
    """A column of a file of text, as the DataFrame for `data.prepare` held it in training."""

    type: Literal["string", "bool", "int64", "float64", "timestamp"]
    examples: tuple[str, ...] = ()
    """For a label, its two commonest cells."""


class Field(_Spelt):
    """One column of the user's data, with what its type learnt from the training rows."""

    name: str
    key: str
    """What shards and batches call it. A user's name might be taken there, or be no valid name in a graph."""
    input: str = ""
    """What the model's dict of inputs calls it: its name, unless Keras forbids that or another input has it."""
    column: Column
    """As a batch holds it, and unless it is `encoded`, a shard too."""
    encoded: bool = False
    """Whether shards hold image files of any size, which the workers decode. A missing image is an empty file."""
    extras: dict[str, Column] = Default(default_factory=dict)
    """Further arrays that the type makes of the column, such as `mask`."""
    declared: dict[str, Any] = Default(default_factory=dict)
    """Its type and options, as a recipe would give them."""
    fitted: dict[str, Any] = Default(default_factory=dict)
    file: str | None = None
    """The file that holds its vocabulary."""
    unknown: int | None = None
    """The index of values that are not in the vocabulary."""
    about: str = ""
    loss_unit: float = 1.0
    """For a label that is a number, the error that the default loss counts as 1."""

    @property
    def type(self) -> str:
        return self.column.type

    @property
    def scaling(self) -> tuple[float, float]:
        """The mean and the deviation by which a label's stored numbers were standardised."""
        return self.fitted.get("mean", 0.0), self.fitted.get("std", 1.0)

    @property
    def stands_alone(self) -> bool:
        """Whether it is a label whose kind does."""
        return bool(self.fitted.get("stands_alone"))

    @property
    def is_given(self) -> bool:
        """Whether it is a label that the model also takes, as a generator takes the text that it is scored on."""
        return bool(self.fitted.get("is_given"))

    @property
    def is_part(self) -> bool:
        """Whether it is an input that reaches the model only within another."""
        return bool(self.fitted.get("is_part"))

    def input_name(self, extra: str = "") -> str:
        return (self.input or self.name) + f":{extra}" * bool(extra)

    def key_of(self, extra: str) -> str:
        return SOURCE if extra == SOURCE else f"{self.key}_{extra}" if extra else self.key


class Schema(Versioned):
    """The model's inputs, its labels and the rows' weight, and how a batch of them is put together."""

    format: int = 3
    source: Literal["table", "images", "text"]
    """The kind of files that the data was read from, and so the kind that `predict` looks for."""
    inputs: tuple[Field, ...]
    labels: tuple[Field, ...]
    weight: Field | None = None
    id: str | None = None
    model_takes: Literal["dict", "tensor", "packed"] | None = None
    """The inputs by name, the only one, or all of them joined into the vector `features`. `for_model` settles it."""
    sampling: Literal["rows", "token_stream"] = "rows"
    left_out: dict[str, str] = Default(default_factory=dict)
    """The columns that `inputs: auto` did not take, each with the reason."""
    inferred: bool = False
    before_prepare: dict[str, SourceColumn] = Default(default_factory=dict)
    """By name, so that `data.prepare` gets new rows with the types that it got in training."""
    reads_other_files: bool = False
    """Whether files that the fingerprint does not cover went into the data, such as the images that a table names."""

    _door = model_validator(mode="before")(current_schema)

    @property
    def label(self) -> Field:
        return self.labels[0]

    @property
    def partner(self) -> Field | None:
        """The input that the label goes with, as tags go with their words."""
        return next((each for each in self.inputs if each.name == self.label.fitted.get("of")), None)

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.inputs, *self.labels, *([self.weight] if self.weight else []))

    @property
    def stored_columns(self) -> dict[str, Column]:
        # In a stream, the label is the next token.
        stored = self.inputs if self.sampling == "token_stream" else self.fields
        arrays = [(field, {"": field.column} | field.extras) for field in stored]
        return {field.key_of(extra): column for field, columns in arrays for extra, column in columns.items()}

    @property
    def encoded_keys(self) -> list[str]:
        return [field.key for field in self.inputs if field.encoded]

    @property
    def input_keys(self) -> dict[str, str]:
        """The key in a batch of each input and extra, by the name that the model knows."""
        if self.model_takes == "packed":
            return {FEATURES: FEATURES}
        given = [*self.inputs, *(label for label in self.labels if label.is_given)]
        return {each.input_name(extra): each.key_of(extra) for each in given for extra in ("", *each.extras)}

    @property
    def unit(self) -> str:
        """What the scores are means over."""
        return "tokens" if self.sampling == "token_stream" else str(self.label.fitted.get("unit", "samples"))

    def for_model(self, recipe: Recipe) -> "Schema":
        """Returns the schema as a recipe's model meets it. The prepared data is the same for every model."""
        if self.model_takes:
            return self._with_earlier_cleaning(recipe)
        is_one = self.sampling == "token_stream" or [each.type for each in self.inputs] == ["image"]
        by_name = (recipe.takes_dict or self.label.stands_alone) and self.sampling == "rows"
        takes = "dict" if by_name else "tensor" if is_one else "packed"
        # The default model learns a number relative to its spread, so that one learning rate suits any unit.
        scales = builder_of(recipe.model) in DEFAULT_BUILDERS
        labels = [e.model_copy(update={"loss_unit": e.column.std or 1.0}) if scales else e for e in self.labels]
        return self.model_copy(update={"model_takes": takes, "labels": tuple(labels)})

    def _with_earlier_cleaning(self, recipe: Recipe) -> "Schema":
        """Marks the columns whose cells an earlier release's CSV reader had cleaned, which only the recipe tells."""
        data = recipe.data
        if data.prepare or not (data.format == "csv" or re.search(r"(?i)\.[ct]sv(\.\w+)?\b", data.source_of("train"))):
            return self
        inputs = [e.spelt(cleaning="light") if e.spelling.cleaning == "none" else e for e in self.inputs]
        return self.model_copy(update={"inputs": tuple(inputs)})

    def for_prediction(self) -> "Schema":
        """Returns the schema with large images left whole, as a served model gets them. Training shrinks them."""
        whole = [e.model_copy(update={"fitted": e.fitted | {"whole": True}}) if e.encoded else e for e in self.inputs]
        return self.model_copy(update={"inputs": tuple(whole)})

    def score_name(self, label: Field, name: str) -> str:
        return f"{label.name}/{name}" if len(self.labels) > 1 else name


def class_lines(names: Iterable[str]) -> str:
    """Returns the text of `classes.txt`. A line break within a name is written as `\\n`."""
    return "".join("\\n".join(name.splitlines()) + "\n" for name in names)


def text_schema(words: int, unknown: int | None) -> Schema:
    tokens, about = Column((None,), "int32", "words", words), f"a vocabulary of {words:,}"
    return Schema(
        source="text",
        inputs=(Field(name=TOKENS, key=TOKENS, column=tokens, file=VOCABULARY, unknown=unknown, about=about),),
        labels=(Field(name=LABEL, key=LABEL, column=Column((None,), "int32", "next_word", words)),),
        sampling="token_stream",
    )
