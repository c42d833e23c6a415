"""Splits running prose into sentences and words, by rules that need no downloaded model."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

_ABBREVIATIONS = "mr|mrs|ms|dr|prof|st|jr|sr|vs|etc|inc|ltd|corp|approx|fig"
_CLITICS = re.compile(r"(?<=\w)(n't|'(?:s|m|d|ll|re|ve))$", re.IGNORECASE)
_CLOSERS = "\"')]}\u201d\u00bb"
_WIDE_ENDS = "\u3002\uff01\uff1f"
_ENDS = ".!?\u2026\u0964" + _WIDE_ENDS


@cache
def _token() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which would cut Hindi or Thai words apart.
    marks = "".join(chr(code) for code in range(0x300, 0x10000) if unicodedata.category(chr(code)).startswith("M"))
    letter = rf"[\w{marks}]"
    kinds = (
        r"(?:https?://|www\.)\S*[^\s.,;:!?)\]\"']",
        r"</?\w{1,20}>",
        rf"(?:{_ABBREVIATIONS})\.",
        r"(?:[^\W\d]\.){2,}",
        r"\d+(?:[.,:]\d+)+",
        rf"'(?:s|m|d|ll|re|ve)(?!{letter}|')",
        rf"{letter}+(?:[-'&@.]{letter}+)*",
        r"\.{2,}|-{2,}|\S",
    )
    return re.compile("|".join(kinds), re.IGNORECASE)


def sentences_in(line: str) -> Iterator[list[str]]:
    words: list[str] = []
    ended = False
    line = line.replace("\u2019", "'")
    for match in _token().finditer(line):
        token, after = match[0], line[match.end() : match.end() + 1]
        if "'" in token and (clitic := _CLITICS.search(token)):
            words += [token[: clitic.start()], clitic[0]]
        else:
            words.append(token)
        ended = token in _ENDS or (ended and token in _CLOSERS)
        if ended and (after.isspace() or (token in _WIDE_ENDS and after not in _CLOSERS + _ENDS)):
            yield words
            words, ended = [], False
    if words:
        yield words


def tokenized(block: bytes) -> bytes:
    """Rewrites prose as one sentence a line, with spaces between its words. A line's end also ends a sentence."""
    lines = block.decode().split("\n")
    return "\n".join(" ".join(words) for line in lines for words in sentences_in(line)).encode()
