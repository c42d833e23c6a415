"""The few operations in which the rules for reading a cell are written, so that Arrow and TensorFlow share them.

Both use RE2 for their patterns. TensorFlow's operations are in `inference.raw.text_ops`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Rewrites = Iterable[tuple[str, str]]
"""Patterns, each with what replaces it. They apply in turn."""


class TextOps(Protocol):
    """Operations on a column of text with no nulls. Numbers are float64, and take Python's operators."""

    def rewritten(self, texts: Any, rewrites: Rewrites) -> Any: ...

    def matches(self, texts: Any, pattern: str) -> Any:
        """Returns for each text whether the pattern matches all of it."""

    def is_in(self, texts: Any, words: Sequence[str]) -> Any: ...

    def either(self, condition: Any, texts: Any, others: Any) -> Any:
        """Returns the `texts` where the condition holds, and elsewhere the `others`. Each may be a single text."""

    def numbers(self, texts: Any) -> Any: ...

    def fields(self, texts: Any, count: int) -> Sequence[Any]:
        """Reads texts that each hold `count` numbers between spaces, and returns a column for each."""

    def where(self, condition: Any, numbers: Any, others: Any) -> Any: ...


class ArrowOps:
    """`TextOps` on Arrow's texts and NumPy's numbers."""

    def rewritten(self, texts: pa.Array, rewrites: Rewrites) -> pa.Array:
        for pattern, replacement in rewrites:
            # Looking is several times faster than replacing nothing.
            if pc.any(pc.match_substring_regex(texts, pattern)).as_py():
                texts = pc.replace_substring_regex(texts, pattern, replacement)
        return texts

    def matches(self, texts: pa.Array, pattern: str) -> Any:
        return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))

    def is_in(self, texts: pa.Array, words: Sequence[str]) -> Any:
        return np.asarray(pc.is_in(texts, pa.array(words, pa.string())))

    def either(self, condition: Any, texts: Any, others: Any) -> pa.Array:
        return pc.if_else(condition, texts, others)

    def numbers(self, texts: pa.Array) -> Any:
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def fields(self, texts: pa.Array, count: int) -> Sequence[Any]:
        return list(self.numbers(pc.split_pattern(texts, " ").flatten()).reshape(-1, count).T)

    def where(self, condition: Any, numbers: Any, others: Any) -> Any:
        return np.where(condition, numbers, others)


ARROW = ArrowOps()
