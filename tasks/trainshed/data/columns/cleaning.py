"""Brings a cell's text to one spelling, whichever program wrote it or read it on the way to the model."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.text_ops import ARROW, TextOps
from trainshed.data.columns.values import Texts, as_texts
from trainshed.data.shards.schema import Spelling

SPACE = r"[\p{Z}\t-\r\x1c-\x1f\x85]"
TRIM = (f"^{SPACE}+|{SPACE}+$", "")
_AS_PROGRAMS_DIFFER = [("^(True|TRUE)$", "true"), ("^(False|FALSE)$", "false"), (r"^(-?\d+)\.0$", r"\1")]
_ONE_SPACE = (f"{SPACE}+", " ")
_MAY_CHANGE = r"(?s:.*[^!-~].*|.*\.0|True|TRUE|False|FALSE)"
NA_WORDS = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""pandas reads these as missing, so a model that told them from an empty cell could not be given them again."""


def respelt(ops: TextOps, texts: Any, spelling: Spelling, keeps_spaces: bool = False) -> Any:
    """Trims texts, and writes `True` as `true` and `7.0` as `7`. Spaces within a text become one plain space."""
    if spelling.cleaning == "none":
        return texts
    spaces = [_ONE_SPACE] if spelling.cleaning == "full" and not keeps_spaces else []
    return ops.rewritten(texts, [TRIM, *spaces, *_AS_PROGRAMS_DIFFER])


def missing_words(spelling: Spelling, na_words: bool = True) -> list[str]:
    """Returns the texts that stand for no value, as `respelt` leaves them."""
    listed = respelt(ARROW, pa.array(spelling.missing, pa.string()), spelling).to_pylist() if spelling.missing else []
    return ["", *listed, *(NA_WORDS if na_words and spelling.cleaning == "full" else ())]


def trimmed_texts(values: pa.Array, spelling: Spelling, na_words: bool = True) -> Texts:
    """Returns cells of any type as texts in their own spelling, without those that stand for no value."""
    texts, indices = as_texts(values)
    present = clean_texts(values, spelling, na_words=na_words).indices >= 0
    return Texts(ARROW.rewritten(texts, [TRIM]), np.where(present, indices, -1))


def clean_texts(values: pa.Array, spelling: Spelling, keeps_spaces: bool = False, na_words: bool = True) -> Texts:
    """Returns cells of any type as `respelt` texts, without those that stand for no value."""
    texts, indices = as_texts(values)
    # Most ids need nothing, and there may be millions.
    if ARROW.matches(texts, _MAY_CHANGE).any():
        merged = respelt(ARROW, texts, spelling, keeps_spaces).dictionary_encode()
        texts, indices = merged.dictionary, Texts(texts, indices).spread(np.asarray(merged.indices), -1)
    absent = np.append(ARROW.is_in(texts, missing_words(spelling, na_words)), True)
    return Texts(texts, np.where(absent[indices], -1, indices))
