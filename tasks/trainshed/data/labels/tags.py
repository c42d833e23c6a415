"""The label `tags`: one tag for each word of an input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.data import Typed
from trainshed.config.recipe import Recipe
from trainshed.config.values import ScalarText
from trainshed.data.columns.column_type import Array, BadValue, Encoder, Fit
from trainshed.data.columns.lookup import FIRST
from trainshed.data.columns.statistics import Counts, StatsTuple
from trainshed.data.columns.values import as_texts, lengths_of, padded, refuse_any
from trainshed.data.columns.word_list import START, as_word_lists
from trainshed.data.labels.kind import STANDS_ALONE, LabelType
from trainshed.data.labels.named import MOST_CLASSES, Named, refuse_new_classes
from trainshed.data.labels.places import PlacesKind
from trainshed.data.shards.schema import SOURCE, Field, Schema, Spelling
from trainshed.errors import InputError
from trainshed.spec import Column

NO_WORD = -1


def has_spans(label: Field) -> bool:
    names = label.column.names or ()
    return all(name == "O" or name.startswith(("B-", "I-")) for name in names) and names != ("O",)


def may_follow(before: str, tag: str) -> bool:
    """Whether one tag may follow another where every span starts with `B-`."""
    return not tag.startswith("I-") or (before[:2] in ("B-", "I-") and before[2:] == tag[2:])


class Tags(Named, LabelType):
    """A list of tags, or tags between spaces. It is stored as their indices, and then -1."""

    of: ScalarText

    @property
    def partner(self) -> str:
        return self.of

    def typed_inputs(self, name: str, inputs: Mapping[str, Typed]) -> dict[str, Typed]:
        if (words := inputs[self.of]).type not in ("auto", "text"):
            raise InputError(f"data.inputs.{self.of} holds the words that '{name}' tags. Give it the type text.")
        return {**inputs, self.of: Typed.model_validate(words.options | {"type": "word_list"})}

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        lists = as_word_lists(values)
        tags = pc.utf8_trim_whitespace(lists.flatten())
        if (empty := np.asarray(pc.equal(tags, ""))).any():
            row = np.searchsorted(lengths_of(lists).cumsum(), empty.argmax(), "right")
            raise BadValue(int(row), "has an empty tag. Give each word one, such as O")
        return pa.ListArray.from_arrays(lists.offsets, tags)

    def observe(self, values: pa.Array) -> Any:
        tags = as_texts(values.flatten())
        pairs = {pair for row in values.to_pylist() for pair in zip(["O", *row], row, strict=False)}
        return StatsTuple(
            (Counts.of(tags.texts, tags.counts, 2 * MOST_CLASSES), sum(not may_follow(*e) for e in pairs))
        )

    def fit(self, statistics: Any) -> Fit:
        counts, irregular = statistics.each
        names, dtype = self.names_of(counts)
        fitted = STANDS_ALONE | {"dtype": dtype, "unit": "words", "of": self.of, "spans_start_with_b": not irregular}
        return Fit(
            {
                "column": Column((), "int32", "tags", len(names), names),
                "fitted": fitted,
                "about": f"{len(names):,} tags",
            }
        )

    def beside(self, label: Field, inputs: Sequence[Field]) -> Field:
        words = next(each for each in inputs if each.name == self.of)
        return label.model_copy(update={"column": replace(label.column, shape=words.column.shape)})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup, width = self.lookup(field), field.column.shape[0] or 1

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, tags = lengths_of(values), as_texts(values.flatten())
            refuse_new_classes(np.repeat(np.arange(len(values)), lengths), tags, indices := lookup(tags))
            return {"": padded(lengths, indices - FIRST, width, filler=NO_WORD)[0], SOURCE: lengths}

        return encode

    def check(self, label: Field, own: Mapping[str, Array], partner: Mapping[str, Array]) -> None:
        words = next((starts >= 0).sum(axis=1) for key, starts in partner.items() if key.endswith(f"_{START}"))
        row = int(np.argmax(differs := own[SOURCE] != words))
        refuse_any(
            differs, f"has {own[SOURCE][row]} tags for the {words[row]} words of '{self.of}'. Give each word one"
        )


class TagsKind(PlacesKind):
    head = "tags:TagsHead"
    types: ClassVar = {"tags": Tags}
    builder = "trainshed.models.tagger:build"
    headline = ("span_f1", "accuracy")
    offered = ("span_f1",)

    def always(self, label: Field) -> Sequence[str]:
        return super().always(label) if has_spans(label) else ("accuracy",)

    def indices(self, values: Array) -> Array:
        return np.asarray(values[values != NO_WORD])

    def trivial(self, label: Field, right: Array) -> dict[str, Array]:
        return {}

    def rule(self, recipe: Recipe, schema: Schema, rows: float) -> dict[str, Any]:
        assert schema.partner is not None
        is_tuned = "encoder" in schema.partner.declared
        return {"learning_rate": 0.003, "clip_norm": 1.0} | ({"batch_size": 32, "epochs": 5} if is_tuned else {})
