"""The input of a label `tags`: a row's words, of which none is left out, and where each starts among the tokens."""

import json
from ast import literal_eval
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.cleaning import SPACE
from trainshed.data.columns.column_type import Array, Encoder, Fit
from trainshed.data.columns.lookup import hashes
from trainshed.data.columns.sequence import with_mask
from trainshed.data.columns.statistics import Extremes, StatsTuple
from trainshed.data.columns.text import Text, compiled, padding_of, text_rows
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import Texts, as_texts, is_list, lengths_of, padded, refuse_any
from trainshed.data.shards.schema import SOURCE, Field, Spelling
from trainshed.spec import Column

START = "start"
"""The extra that holds the place of each word's first token."""
_BUCKETS = 4096
_LEAST_WIDTH = 64
_FORM = [(r"\p{Lu}+", "A"), (r"[\p{Ll}\p{Lo}]+", "a"), (r"\p{N}", "0")]
_TRAITS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "prefix": lambda words: pc.utf8_slice_codeunits(pc.utf8_lower(words), 0, 3),
    "suffix": lambda words: pc.utf8_slice_codeunits(pc.utf8_lower(words), -3),
    "form": lambda words: ARROW.rewritten(words, _FORM),
}
"""Further extras, which tell a model that starts from nothing about words that it has not met."""


def _listed(text: str | None) -> list[Any]:
    """Reads a list as JSON or Python writes one, or else splits at spaces."""
    if text and text.startswith("[") and text.endswith("]") and text[1:2] in "\"']":
        with suppress(ValueError, SyntaxError):
            return list(map(str, literal_eval(text)))
    return (text or "").split()


def as_word_lists(values: pa.Array) -> pa.Array:
    """Returns cells as lists of texts. No item is dropped, since its place counts."""
    if not is_list(values.type):
        texts = ARROW.rewritten(text_rows(values).fill_null(""), [(f"{SPACE}+", " "), ("^ | $", "")])
        return pa.array(list(map(_listed, texts.to_pylist())), pa.list_(pa.string()))
    ends = np.append(0, lengths_of(values).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(ends, text_rows(values.flatten()).fill_null(""))


def _pieces(tokenizer: Any, rows: Sequence[list[str]]) -> tuple[list[list[int]], list[list[int]]]:
    """Returns each row's subwords between the special tokens, and the place of each word's first."""
    plain = {"padding": None, "truncation": None}
    words = list(dict.fromkeys(word for row in rows for word in row))
    # To a tokenizer of bytes, the space before a word is part of it.
    found = tokenizer.encode_batch(
        [f" {w}" for w in words], add_special_tokens=False, encode_special_tokens=True, **plain
    )
    ends = tokenizer.encode_batch([""], **plain)[0].ids
    # A word of which the tokenizer leaves nothing still needs a place.
    stand_in = tokenizer.encode_batch([" ?"], add_special_tokens=False, **plain)[0].ids
    by_word = {word: each.ids or stand_in for word, each in zip(words, found, strict=True)}
    first = len(ends) // 2
    tokens = [[*ends[:first], *(piece for word in row for piece in by_word[word]), *ends[first:]] for row in rows]
    return tokens, [np.cumsum([first, *(len(by_word[word]) for word in row)])[:-1].tolist() for row in rows]


def ragged(rows: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Returns the rows' lengths, and all their items."""
    return np.array(list(map(len, rows)), np.int64), np.array([each for row in rows for each in row], np.int64)


class WordList(Text):
    """Text whose words are as the file gives them: a list, or what lies between spaces."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_word_lists(values)

    def _known_as(self, words: pa.Array) -> Texts:
        return as_texts(pc.utf8_lower(words) if self.lowercase else words, keep_empty=True)

    def observe(self, values: pa.Array) -> Any:
        if self.subwords is None:
            return StatsTuple((self.counted(self._known_as(values.flatten())), Extremes.of(1.0 * lengths_of(values))))
        tokens = _pieces(compiled(self.tokenizer_file(self.subwords)), values.to_pylist())[0]
        return StatsTuple((0, Extremes.of(1.0 * ragged(tokens)[0])))

    def fit(self, statistics: Any) -> Fit:
        counts, lengths = statistics.each
        # Later rows may be longer, and none is cut.
        width = self.max_length or max(_LEAST_WIDTH, 2 * int(lengths.high))
        fit = self.indexed(counts, "text", (width,), "words") if self.subwords is None else self.in_subwords(width)
        fit = with_mask(fit)
        shape = fit.values["column"].shape
        traits = {} if self.subwords else dict.fromkeys(_TRAITS, Column(shape, "int32", "sequence", _BUCKETS + 1))
        extras = fit.values["extras"] | {START: Column(shape, "int32", START)} | traits
        return Fit(fit.values | {"extras": extras}, fit.file)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        width = field.column.shape[0] or 1
        tokenizer, lookup = (compiled(file or b""), None) if self.subwords else (None, self.lookup(file))

        def encode(values: pa.Array) -> dict[str, Array]:
            counts, rows, words = lengths_of(values), values.to_pylist(), values.flatten()
            if lookup:
                lengths, tokens, filler = counts, lookup(self._known_as(words)), 0
                starts = np.arange(len(words)) - np.repeat(counts.cumsum() - counts, counts)
            else:
                (lengths, tokens), (_, starts) = map(ragged, _pieces(tokenizer, rows))
                filler = padding_of(tokenizer) or 0
            remedy = "Split it into sentences or, for training, raise the column's max_length in data.inputs"
            refuse_any(lengths > width, f"has {{}} tokens, and the model takes {width}. {remedy}", pa.array(lengths))
            arrays = dict(zip(("", "mask"), padded(lengths, tokens, width, filler=filler), strict=True))
            arrays[START] = padded(counts, starts, width, filler=-1)[0]
            distinct = as_texts(words, keep_empty=True)
            for name in field.extras.keys() & _TRAITS.keys():
                buckets = 1 + (hashes(_TRAITS[name](distinct.texts)) % np.uint64(_BUCKETS)).astype(np.int32)
                arrays[name] = padded(counts, distinct.spread(buckets), width)[0]
            return arrays | {SOURCE: np.array([json.dumps(row, ensure_ascii=False) for row in rows], object)}

        return encode
