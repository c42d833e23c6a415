"""CaffeOnSpark's form of a caption: its words, their ids, and the three sequences that LRCN trains on."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from trainshed.caffe.graph.wiring import PADDING
from trainshed.errors import InputError
from trainshed.store import Location
from trainshed.system.text_encoding import decode_file

END, UNKNOWN, UNKNOWN_WORD = 0, 1, "UNK"
"""The id that starts and ends a sentence, and that of the vocabulary file's first line."""
_WORD = re.compile(r"\w+|\W+")


def words_of(caption: str) -> list[str]:
    words = [" ".join(word.lower().split()) for word in _WORD.findall(caption) if word.strip()]
    return words[:-1] if words[-1:] == ["."] else words


def vocabulary_of(captions: Iterable[str], size: int) -> list[str]:
    counts = Counter(word for caption in captions for word in words_of(caption))
    return [UNKNOWN_WORD, *sorted(counts, key=lambda word: (-counts[word], word))][:size]


def read_vocabulary(place: Location) -> list[str]:
    """Reads a caption vocabulary from a file, or from the folder in which Spark has saved one."""
    file = place if place.is_file() else place / "part-00000"
    if not file.is_file():
        raise InputError(f"{place} is no vocabulary. Name the vocab.txt that `trainshed convert-captions` wrote.")
    words = [line.strip() for line in decode_file(file.read(), str(file)).strip().splitlines()]
    if "".join(words[:1]).strip("<>").upper() != UNKNOWN_WORD or "" in words:
        raise InputError(f"{file} is no vocabulary of captions. Give {UNKNOWN_WORD} and then one word on each line.")
    return words


def sentence_columns(caption: str, ids: Mapping[str, int], length: int) -> dict[str, list[int]]:
    words = [ids.get(word, UNKNOWN) for word in words_of(caption)][: length - 1]
    padding = [PADDING] * (length - 1 - len(words))
    return {
        "input_sentence": [END, *words, *padding],
        "cont_sentence": [0, *[1] * len(words), *padding],
        "target_sentence": [*words, END, *padding],
    }
