"""The label `class`: one class for each row."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from trainshed.config.recipe import Train
from trainshed.config.values import Positive
from trainshed.data.columns.cleaning import NA_WORDS, trimmed_texts
from trainshed.data.columns.column_type import Array, BadValue, Encoder, Fit
from trainshed.data.columns.lookup import FIRST
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Counts, Extremes, StatsTuple
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import (
    EMPTY,
    as_floats,
    as_texts,
    decoded,
    refuse_any,
)
from trainshed.data.labels.kind import Kind, Rowwise, stored
from trainshed.data.labels.named import MOST_CLASSES, Named, refuse_new_classes
from trainshed.data.shards.prepared import Manifest, Prepared
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

MOST_GUESSED_CLASSES = 100
_MOST_NUMBERED_CLASSES = 1_000_000
# With more such pairs, the classes are an alphabet.
_MOST_MISSPELT = 5
_RARE = 4


def _refuse_doubtful(names: Sequence[str]) -> None:
    remedy = "or, if that is meant, give the label the type `class` in data.label"
    if absent := sorted({*NA_WORDS, "?"}.intersection(names) - {"None"}):
        raise BadValue(0, f"has the class {absent[0]!r}, which looks like no label. Drop such rows {remedy}")
    firsts: dict[str, str] = {}
    plain = (unicodedata.normalize("NFKC", name).casefold().removesuffix(".") for name in names)
    pairs = [
        (firsts[key], name) for key, name in zip(plain, names, strict=True) if firsts.setdefault(key, name) != name
    ]
    if pairs and (len(pairs) <= _MOST_MISSPELT or any(len(name) > 1 for _, name in pairs)):
        raise BadValue(0, f"has both {pairs[0][0]!r} and {pairs[0][1]!r}. Spell the class one way {remedy}")


class Class(Named):
    """One class for each row."""

    inferred: bool = False
    """Whether the recipe left the type open. Classes that look like mistakes are then refused."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        column = trimmed_texts(values, spelling, na_words=False)
        refuse_any(column.indices < 0, EMPTY)
        return column.array

    def observe(self, values: pa.Array) -> Any:
        column = as_texts(values)
        return Counts.of(column.texts, column.counts, 2 * MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names, dtype = self.names_of(statistics)
        if self.inferred:
            _refuse_doubtful(names)
        column = Column((), "int32", "class", len(names), names)
        return Fit({"column": column, "fitted": {"dtype": dtype}, "about": f"{len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self.lookup(field)

        def encode(values: pa.Array) -> dict[str, Array]:
            indices = lookup(column := as_texts(values))
            refuse_new_classes(np.arange(len(values)), column, indices)
            return {"": indices - FIRST}

        return encode


class GuessedClass(Class):
    """Whole numbers that looked like classes in a sample of the rows."""

    reads = "numbers"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return super().cleaned(as_numbers(values, spelling), spelling)

    def fit(self, statistics: Any) -> Fit:
        fit = super().fit(statistics)
        names = fit.values["column"].names
        if len(names) > MOST_GUESSED_CLASSES or not all(float(name).is_integer() for name in names):
            raise BadValue(
                0, f"has {len(names):,} different values. Give it the type `number` or `class` in data.label"
            )
        return fit


class ImageClass(Class):
    """The label of an image set: the name of a class or, as Caffe has it, its index."""

    as_text: bool = True
    size: Positive | Literal["any"] | None = None
    """`data.classes`."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        is_index = pa.types.is_integer(values.type) and not values.null_count
        return values if is_index else super().cleaned(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        is_index = pa.types.is_integer(values.type)
        indices = as_floats(values) if is_index else np.zeros(0)
        return StatsTuple((super().observe(values), Extremes.of(indices), int(not is_index)))

    def fit(self, statistics: Any) -> Fit:
        (counts, indices, are_named), stated = statistics.each, None if self.size == "any" else self.size
        if not are_named:
            size = stated or max(1, min(int(indices.high) + 1, _MOST_NUMBERED_CLASSES))
            return Fit({"column": Column((), "int32", "class", size), "about": f"{size:,} classes"})
        fit = super().fit(counts)
        if stated and len(names := fit.values["column"].names) > stated:
            problem = f"has {len(names)} class folders, and '{names[stated]}' lies outside the {stated} of data.classes"
            raise BadValue(0, f"{problem}. Raise data.classes, or remove folders")
        return Fit(fit.values | {"column": replace(fit.values["column"], size=stated)}) if stated else fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        by_name, names, size = super().encoder(field, file), field.column.names, field.column.size or 0
        # Where the folders are named by numbers, a number means the folder of that name.
        takes_indices = not (names and all(name.isdecimal() for name in names))

        def encode(values: pa.Array) -> dict[str, Array]:
            if not (takes_indices and (names is None or pa.types.is_integer(values.type))):
                return by_name(values)
            if not pa.types.is_integer(values.type):
                problem = "has the class {}, which the training data lacks. Rename or remove it"
                refuse_any(~ARROW.matches(texts := decoded(values), r"\d{1,9}"), problem, values)
                values = texts.cast(pa.int64())
            indices = np.asarray(values)
            problem = f"has the label {{}}, outside the classes 0 to {size - 1}. Correct the label, or set data.classes"
            refuse_any(((indices < 0) | (indices >= size)) & (self.size != "any"), problem, values)
            return {"": indices}

        return encode


def has_a_rare_class(manifest: Manifest, label: Field) -> bool:
    """Whether accuracy would hide what becomes of some classes: one is rare, and another has most of the rows."""
    counts = manifest.splits["train"].class_counts.get(label.key, {}).values()
    return len(counts) > 1 and min(counts) * _RARE < max(counts) >= sum(counts) / 2


class ClassKind(Kind):
    head = "one_class:ClassHead"
    types: ClassVar = {"class": Class, "image_class": ImageClass, "guessed_class": GuessedClass}
    activation = "softmax"
    headline = ("accuracy",)
    has_classes = picks_one = True

    def goal(self, label: Field) -> str:
        return f"{label.column.size:,} classes"

    def always(self, label: Field) -> Sequence[str]:
        return ("accuracy",)

    def default_metrics(self, train: Train, manifest: Manifest, label: Field, positive: int) -> list[str]:
        is_rare = has_a_rare_class(manifest, label)
        if label.column.size != 2:
            return ["f1"] * is_rare
        # Nobody asked for it, so it must not fail for want of a class among the scored rows.
        both = all(len(split.class_counts.get(label.key, ())) == 2 for split in manifest.splits.values())
        counts = manifest.splits["train"].class_counts.get(label.key, {})
        is_rare = is_rare and counts.get(positive, 0) < counts.get(1 - positive, 0)
        return ["auc", *["pr_auc"] * is_rare] if both and not train.validation_batches else ["f1"] * is_rare

    def indices(self, values: Array) -> Array:
        return values.ravel()

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Predicts the commonest class."""
        splits = prepared.manifest.splits
        classes = np.array(sorted({index for each in splits.values() for index in each.class_counts[label.key]}))
        # What training never saw counts as seen once.
        trained = np.array([splits["train"].class_counts[label.key].get(index, 1) for index in classes.tolist()])

        def scored(table: pa.Table) -> dict[str, Array]:
            own = np.searchsorted(classes, stored(table, label)[:, 0])
            losses = -np.log(trained[own] / trained.sum())
            return {"loss": losses, "accuracy": own == trained.argmax(), "auc": np.full(len(own), 0.5)}

        return scored
