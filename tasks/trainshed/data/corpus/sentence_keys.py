"""Hashes sentences by their words, so that each is known again in any file and order."""

from collections.abc import Sequence

import numpy as np

from trainshed.config.data import Text
from trainshed.data.columns.lookup import hashes
from trainshed.data.corpus.parts import read_part
from trainshed.data.shards.arrow_io import Part
from trainshed.data.shards.permutation import mix
from trainshed.data.splitting.sides import Hashed, RowKeys

_SHORT = 8


def hashed_words(text: Text) -> Hashed:
    return {"words": f"lowercase {text.lowercase}, tokenize {text.tokenize}"}


def sentence_keys(part: Part, hashed: Sequence[Hashed]) -> RowKeys:
    """The `KeysOf` text. Short sentences recur by chance, so each is known together with the two before it."""
    offsets, indices, words = read_part(part)
    starts, lengths = offsets[:-1], np.diff(offsets)
    keys = np.add.reduceat(mix(hashes(words)[indices], np.arange(len(indices)) - np.repeat(starts, lengths)), starts)
    keys = np.where(lengths < _SHORT, mix(keys, np.roll(keys, 1), np.roll(keys, 2)), mix(keys))
    return RowKeys(keys, keys, [keys] * len(hashed))
