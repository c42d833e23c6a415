"""The recipe's `data` section: where the splits are, how to read them, and which columns the model gets."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from trainshed.config.bare_words import coerce_scalar, refuse_thousands
from trainshed.config.settings import Settings
from trainshed.config.values import Count, Names, Positive, ScalarText, Word

SPLITS = ("train", "validation", "test")

DataFormat = Literal[
    "auto", "text", "csv", "jsonl", "parquet", "orc", "tfrecord", "hdf5", "lmdb", "idx", "images", "sequencefile"
]
Order = Literal["shuffled", "source"]


class Text(Settings):
    unknown: Word = "<unk>"
    start: Word | None = None
    end: Word = "<eos>"
    lowercase: bool = False
    tokenize: bool = False

    @property
    def special_tokens(self) -> list[str]:
        return [token for token in (self.unknown, self.start, self.end) if token is not None]

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len(set(self.special_tokens)) < len(self.special_tokens):
            raise ValueError("unknown, start and end must differ. Give each its own token.")
        return self


def _as_cells(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Csv(Settings):
    column: Count | str | None = None
    header: bool = True
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quoted: bool | None = None
    names: Names | None = None
    missing: Annotated[tuple[ScalarText, ...], BeforeValidator(_as_cells, str | float | tuple[str | float, ...])] = ()
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first", "year_first"] | None = None


class Table(Settings):
    columns: dict[Literal["id", "label", "data", "channels", "height", "width", "encoded"], str] = Field(
        default_factory=dict
    )
    raw_shape: tuple[Positive, Positive, Positive] | None = None


class SplitBy(Settings):
    time: ScalarText | None = None
    group: ScalarText | None = None

    @property
    def column(self) -> str | None:
        return self.time or self.group

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if self.time and self.group:
            raise ValueError("rows are held out either by their time or by their group. Remove one.")
        return self


class Query(Settings):
    sql: Annotated[str, Field(min_length=1)]


class Typed(Settings):
    """A column's type. The other keys are its options, which the type itself checks."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="before")
    @classmethod
    def _with_bare_options_read(cls, document: Any) -> Any:
        return coerce_scalar(document)


AUTO = Typed(type="auto")


def _as_typed(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


TypedColumns = Annotated[
    dict[ScalarText, Annotated[Typed, BeforeValidator(_as_typed, str | Typed)]], Field(min_length=1)
]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"'{name}' is no encoding. Name one of Python's, such as utf-8, cp1251 or gbk.") from None
    return name


class Data(Settings):
    format: DataFormat = "auto"
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    train: Names | Query
    validation: Names | Query | None = None
    test: Names | Query | None = None
    holdout: NonNegativeFloat | None = None
    """`Recipe.holdout` has the default."""
    split_by: SplitBy | None = None
    order: Order | None = None
    classes: Positive | Literal["any"] | None = None
    table: Table = Table()
    vocab: str | None = None
    vocab_size: Positive | None = None
    text: Text = Text()
    csv: Csv = Csv()
    prepare: str | None = None
    inputs: TypedColumns | Literal["auto"] | None = None
    exclude: Names | None = None
    id: ScalarText | None = None
    weight: ScalarText | None = None
    label: ScalarText | TypedColumns | None = None
    features: Names | None = None
    cache_gib: PositiveFloat | None = None

    @property
    def splits(self) -> dict[str, tuple[str, ...] | Query]:
        return {split: source for split in SPLITS if (source := getattr(self, split))}

    @property
    def paths(self) -> dict[str, tuple[str, ...]]:
        return {split: source for split, source in self.splits.items() if not isinstance(source, Query)}

    @property
    def queries(self) -> dict[str, Query]:
        return {split: source for split, source in self.splits.items() if isinstance(source, Query)}

    def source_of(self, split: str) -> str:
        """Names a split's files or its query, for a message."""
        return ", ".join(self.paths[split]) if split in self.paths else "the query"

    @property
    def declared_inputs(self) -> dict[str, Typed]:
        """Without `inputs`, a label that is `of` a column has that one for its input."""
        if self.inputs is None:
            return {str(typed.options["of"]): AUTO for typed in self.labels.values() if "of" in typed.options}
        return self.inputs if isinstance(self.inputs, dict) else {}

    @property
    def labels(self) -> dict[str, Typed]:
        return {self.label: AUTO} if isinstance(self.label, str) else self.label or {}

    @model_validator(mode="before")
    @classmethod
    def _holdout_has_one_meaning(cls, document: Any) -> Any:
        refuse_thousands(document.get("holdout") if isinstance(document, dict) else None, "holdout ")
        return document

    @model_validator(mode="after")
    def _sizes_make_sense(self) -> Self:
        if self.holdout and self.holdout > 1 and not self.holdout.is_integer():
            raise ValueError(f"holdout is {self.holdout}. Give a fraction below 1 or a whole number of records.")
        specials = len(self.text.special_tokens)
        if self.vocab_size is not None and self.vocab_size <= specials:
            raise ValueError(f"vocab_size {self.vocab_size} leaves no room beside {specials} special tokens. Raise it.")
        return self

    @model_validator(mode="after")
    def _columns_have_one_role(self) -> Self:
        if self.features and (not self.labels or self.labels.keys() & set(self.features)):
            raise ValueError("features need a label that is not among them. Name its column in data.label.")
        if both := self.declared_inputs.keys() & self.labels:
            raise ValueError(f"'{min(both)}' is both an input and a label. Remove it from data.inputs.")
        if self.split_by and self.split_by.column and (self.validation or self.holdout == 0):
            raise ValueError("split_by chooses the rows of a hold-out, and there is none. Remove one of the keys.")
        if self.declared_inputs and (self.features or self.exclude):
            raise ValueError("inputs lists the columns already. Remove 'features' and 'exclude'.")
        return self
