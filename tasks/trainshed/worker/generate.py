"""Prints sampled text: `python -m trainshed.worker.generate RUN PROMPT COUNT TEMPERATURE SEED WORDS`."""

import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from trainshed.data.corpus.parts import sentences_in
from trainshed.data.shards.prepared import trained_schema
from trainshed.errors import InputError
from trainshed.inference.predictions import Predictor
from trainshed.runs.run import Run
from trainshed.runs.serving import serving_of
from trainshed.training.labels.text import TextHead
from trainshed.worker.predict import load_language_model


def main(run_uri: str, prompt: str, count: str, temperature: str, seed: str, most_words: str) -> None:
    tf.config.experimental.enable_op_determinism()
    run = Run.open(run_uri)
    if (schema := trained_schema(run)).sampling == "rows":
        with tempfile.TemporaryDirectory() as scratch:
            predictor = Predictor(run.model_folder.local_folder(Path(scratch)), schema, serving_of(run))
            (head,) = predictor.heads
            assert isinstance(head, TextHead)
            print(*head.sample(prompt, int(count), float(temperature), int(seed), int(most_words)), sep="\n")
        return
    text = run.recipe.data.text
    words = [word for sentence in sentences_in(prompt, text) for word in sentence]
    with tempfile.TemporaryDirectory() as scratch:
        language = load_language_model(run, text, Path(scratch))
    for word in words:
        if word not in language.ids:
            print(f"warning: '{word}' is not in the vocabulary, and is read as {text.unknown}.", file=sys.stderr)
    print(*language.sample(words, int(count), float(temperature), int(seed), int(most_words)), sep="\n")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
