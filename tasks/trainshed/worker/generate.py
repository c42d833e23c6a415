"""Prints sampled sentences: `python -m trainshed.worker.generate RUN PROMPT COUNT TEMPERATURE SEED WORDS`."""

import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from trainshed.data.corpus.parts import sentences_in
from trainshed.runs.run import Run
from trainshed.worker.predict import load_language_model


def main(run_uri: str, prompt: str, count: str, temperature: str, seed: str, most_words: str) -> None:
    tf.config.experimental.enable_op_determinism()
    run = Run.open(run_uri)
    text = run.recipe.data.text
    words = [word for sentence in sentences_in(prompt, text) for word in sentence]
    with tempfile.TemporaryDirectory() as scratch:
        language = load_language_model(run, text, Path(scratch))
    for word in words:
        if word not in language.ids:
            print(f"warning: '{word}' is not in the vocabulary, and is read as {text.unknown}.", file=sys.stderr)
    print(*language.sample(words, int(count), float(temperature), int(seed), int(most_words)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
