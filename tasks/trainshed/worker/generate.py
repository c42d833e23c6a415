"""Prints sampled sentences: `python -m trainshed.worker.generate RUN PROMPT COUNT TEMPERATURE SEED WORDS`."""

import os
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from trainshed.data.corpus.parts import split_sentences
from trainshed.data.corpus.tokenizer import tokenized
from trainshed.runs.run import Run
from trainshed.system.text_encoding import decoded
from trainshed.worker.predict import load_language_model


def main(run_uri: str, prompt: str, count: str, temperature: str, seed: str, most_words: str) -> None:
    tf.config.experimental.enable_op_determinism()
    run = Run.open(run_uri)
    text, block = run.recipe.data.text, decoded(os.fsencode(prompt)).text.encode()
    words = split_sentences(tokenized(block) if text.tokenize else block, text.lowercase).flatten().to_pylist()
    with tempfile.TemporaryDirectory() as scratch:
        language = load_language_model(run, text, Path(scratch))
    for word in words:
        if word not in language.ids:
            print(f"warning: '{word}' is not in the vocabulary, and is read as {text.unknown}.", file=sys.stderr)
    print(*language.sample(words, int(count), float(temperature), int(seed), int(most_words)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
