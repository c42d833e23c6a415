"""Samples and scores sentences with a published language model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.config.data import Text
from trainshed.inference.export import load_saved_model

_MOST_LOGITS = 2**25
_LONGEST_WINDOW = 256


@dataclass(frozen=True)
class LanguageModel:
    """A published language model with its vocabulary and text settings."""

    serve: Callable[[NDArray[np.int32]], Any]
    """Maps [rows, length] token ids to each position's logits or probabilities."""
    fixed_length: int | None
    vocabulary: Sequence[str]
    text: Text

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    @cached_property
    def _opening(self) -> list[int]:
        """The tokens before a sentence's first word. In training, a sentence follows the end of the one before."""
        return [self.ids[token] for token in (self.text.end, self.text.start) if token]

    @property
    def _window(self) -> int:
        return self.fixed_length or _LONGEST_WINDOW

    def _output(self, rows: Sequence[Sequence[int]]) -> NDArray[Any]:
        """Runs the model on rows of token ids. Padding comes last, where a causal model cannot see it."""
        tokens = np.zeros((len(rows), self.fixed_length or max(map(len, rows))), np.int32)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return np.asarray(self.serve(tokens), np.float32)[..., : len(self.vocabulary)]

    def _rows_at_once(self, length: int) -> int:
        return max(1, _MOST_LOGITS // ((self.fixed_length or length) * len(self.vocabulary)))

    def sample(self, prompt: Sequence[str], count: int, temperature: float, seed: int, most_words: int) -> list[str]:
        given = [*self._opening, *(self.ids.get(word, self.ids[self.text.unknown]) for word in prompt)]
        end, sentences = self.ids[self.text.end], []
        for number in range(count):
            rng, tokens = np.random.default_rng([seed, number]), list(given)
            while len(tokens) < len(given) + most_words:
                context = tokens[-self._window :]
                scores = log_probabilities(self._output([context])[0, len(context) - 1]).astype(np.float64)
                barred = [self.text.unknown, self.text.start, None if tokens != self._opening else self.text.end]
                scores[[self.ids[token] for token in barred if token]] = -np.inf
                # The largest score after adding Gumbel noise is a draw from the softmax.
                tokens.append(int(np.argmax(scores + temperature * rng.gumbel(size=len(scores)))))
                if tokens[-1] == end:
                    break
            sentences.append(" ".join([*prompt, *(self.vocabulary[n] for n in tokens[len(given) :] if n != end)]))
        return sentences

    def sentence_scores(self, sentences: Sequence[Sequence[int]], note_progress: Callable[[], None]) -> NDArray[Any]:
        """Returns the log-probability of each sentence's words and end token.

        A sentence is token ids, with its special tokens.
        """
        windows = []
        for number, sentence in enumerate(sentences):
            tokens = [self.ids[self.text.end], *sentence]
            windows += [(number, tokens[n : n + self._window + 1]) for n in range(0, len(sentence), self._window)]
        windows.sort(key=lambda window: len(window[1]))
        totals, start_id = np.zeros(len(sentences)), self.ids.get(self.text.start or "")
        while windows:
            batch = windows[-self._rows_at_once(len(windows[-1][1])) :]
            del windows[-len(batch) :]
            scores = log_probabilities(self._output([tokens[:-1] for _, tokens in batch]))
            for row, (number, tokens) in zip(scores, batch, strict=True):
                totals[number] += sum(float(row[n, word]) for n, word in enumerate(tokens[1:]) if word != start_id)
            note_progress()
        return totals

    def scored(self, sentences: Sequence[Sequence[int]], note_progress: Callable[[], None]) -> dict[str, NDArray[Any]]:
        """Returns the columns that `predict` writes."""
        totals = self.sentence_scores(sentences, note_progress)
        counts = np.array([len(sentence) - bool(self.text.start) for sentence in sentences])
        return {
            "tokens": counts,
            "log_probability": totals.astype(np.float32),
            "perplexity": np.exp(np.minimum(-totals / counts, 80)).astype(np.float32),
        }


def saved_language_model(folder: Path, vocabulary: Sequence[str], text: Text) -> LanguageModel:
    saved, tokens = load_saved_model(folder)
    return LanguageModel(lambda rows: saved.serve(rows), tokens.shape[1], vocabulary, text)


def add_up_to_one(output: NDArray[Any]) -> bool:
    return bool(output.shape[-1] > 1 and output.min() >= 0 and np.allclose(output.sum(axis=-1), 1, atol=1e-2))


def log_probabilities(output: NDArray[Any]) -> NDArray[Any]:
    """Turns logits or probabilities into log-probabilities.

    A SavedModel does not say whether it ends in a softmax, but its output shows it.
    """
    if add_up_to_one(output):
        return np.asarray(np.log(np.maximum(output, np.finfo(np.float32).tiny)))
    shifted = output - output.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
