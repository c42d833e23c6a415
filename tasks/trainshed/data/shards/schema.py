"""The fitted schema: all that the stages after prepare know about the data."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field as Default

from trainshed.spec import Column
from trainshed.store.records import Record

SAMPLE_ID = "SampleID"
IMAGE, FEATURES, TOKENS, LABEL, ROW_WEIGHT = "image", "features", "tokens", "label", "row_weight"
"""Keys in shards and batches. The first label is always `label`, and the first image `image`."""
MIXED_WITH, OWN_SHARE = "mixed_with", "own_share"
"""What mixup adds to a training batch: for each row, the row that was mixed into it, and how much of it is its own."""
VOCABULARY, SCHEMA = "vocab.txt", "schema.json"


def input_key(number: int) -> str:
    return f"input{number}"


def label_key(number: int) -> str:
    return f"{LABEL}{number or ''}"


def input_name(column: str) -> str:
    """Keras allows no slash in the name of an input."""
    return column.replace("/", "_")


class Field(Record):
    """One column of the user's data, with what its type learnt from the training rows."""

    name: str
    key: str
    """What shards and batches call it. A user's name might be taken there, or be no valid name in a graph."""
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

    @property
    def type(self) -> str:
        return self.column.type

    def input_name(self, extra: str = "") -> str:
        return input_name(self.name) + f":{extra}" * bool(extra)

    def key_of(self, extra: str) -> str:
        return f"{self.key}_{extra}" if extra else self.key


class Schema(Record):
    """The model's inputs, its labels and the rows' weight, and how a batch of them is put together."""

    source: Literal["table", "images", "text"]
    """What the data was prepared from, and so what `predict` prepares."""
    inputs: tuple[Field, ...]
    labels: tuple[Field, ...]
    weight: Field | None = None
    id: str | None = None
    model_takes: Literal["dict", "tensor", "packed"] = "tensor"
    """The inputs by name, the only one, or all of them joined into the vector `features`."""
    sampling: Literal["rows", "token_stream"] = "rows"
    left_out: dict[str, str] = Default(default_factory=dict)
    """The columns that `inputs: auto` did not take, each with the reason."""
    inferred: bool = False
    spellings: dict[str, str] = Default(default_factory=dict)
    """How the training files spelt each column of numbers or dates, for later files that leave it in doubt."""
    reads_other_files: bool = False
    """Whether files that the fingerprint does not cover went into the data, such as the images that a table names."""

    @property
    def label(self) -> Field:
        return self.labels[0]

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
        return {each.input_name(extra): each.key_of(extra) for each in self.inputs for extra in ("", *each.extras)}

    @property
    def unit(self) -> str:
        return "tokens" if self.sampling == "token_stream" else "samples"

    def for_prediction(self) -> "Schema":
        """Training shrinks large photographs to save room. A served model gets them whole, so a prediction does too."""
        whole = [e.model_copy(update={"fitted": e.fitted | {"whole": True}}) if e.encoded else e for e in self.inputs]
        return self.model_copy(update={"inputs": tuple(whole)})

    def score_name(self, label: Field, name: str) -> str:
        return f"{label.name}/{name}" if len(self.labels) > 1 else name


def class_lines(names: Iterable[str]) -> str:
    """For `classes.txt`. A line break within a name is written as `\\n`."""
    return "".join("\\n".join(name.splitlines()) + "\n" for name in names)


def image_schema(
    image: Column,
    color: str | None,
    classes: int,
    names: tuple[str, ...] | None,
    by_name: bool = False,
    form: str = "stretched",
) -> Schema:
    """`form` is how images of other sizes are stored: `stretched`, `cropped` or `encoded`."""
    fitted = {"color": color} | ({} if form == "stretched" else {"cropped": True})
    about = f"{'x'.join(map(str, image.shape))} pixels, {color}"
    pixels = Column(image.shape, image.dtype, "image")
    label = Column((), "int32", "class", classes, names)
    return Schema(
        source="images",
        inputs=(Field(name=IMAGE, key=IMAGE, column=pixels, encoded=form == "encoded", fitted=fitted, about=about),),
        labels=(Field(name=LABEL, key=LABEL, column=label, about=f"{classes:,} classes"),),
        model_takes="dict" if by_name else "tensor",
    )


def text_schema(words: int, unknown: int | None) -> Schema:
    tokens, about = Column((None,), "int32", "words", words), f"a vocabulary of {words:,}"
    return Schema(
        source="text",
        inputs=(Field(name=TOKENS, key=TOKENS, column=tokens, file=VOCABULARY, unknown=unknown, about=about),),
        labels=(Field(name=LABEL, key=LABEL, column=Column((None,), "int32", "next_word", words)),),
        sampling="token_stream",
    )
