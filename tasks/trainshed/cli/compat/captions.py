"""`trainshed convert-captions` and `trainshed caption`: what comes before and after training CaffeOnSpark's LRCN."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.model_process import run_with_model
from trainshed.cli.options import RunArgument, StoreOption
from trainshed.errors import InputError
from trainshed.runs.lookup import named_run
from trainshed.runs.result import refuse_script_run, succeeded_result
from trainshed.runs.run import DEFAULT_STORE
from trainshed.store import Location


def convert_captions(
    captions: Annotated[str, typer.Argument(help="COCO's JSON file of captions.")],
    images: Annotated[str, typer.Argument(help="The folder of its photographs.")],
    output: Annotated[str, typer.Argument(help="A new folder, for dataframe/ and vocab.txt.")],
    vocab: Annotated[str | None, typer.Option(help="Use this vocabulary, as for a test set.")] = None,
    vocab_size: Annotated[int, typer.Option(min=1, help="The most words of a new one, with UNK.")] = 8800,
    length: Annotated[int, typer.Option(min=2, help="The net's time steps: the most words, plus one.")] = 21,
) -> None:
    """Write COCO's captions as the DataFrame and vocabulary that LRCN trains on."""
    from trainshed.caffe.captions import read_vocabulary, vocabulary_of, words_of
    from trainshed.caffe.coco import read_captions, write_parts

    folder = Location.parse(output)
    if folder.is_file() or folder.children():
        raise InputError(f"{folder} exists already, and is never overwritten. Name another place, or remove it.")
    rows = read_captions(Location.parse(captions), Location.parse(images))
    words = read_vocabulary(Location.parse(vocab)) if vocab else vocabulary_of((row.text for row in rows), vocab_size)
    with tempfile.TemporaryDirectory(prefix="trainshed-convert-") as scratch:
        for part in write_parts(rows, words, length, Path(scratch)):
            (folder / "dataframe" / part.name).upload(part)
    (folder / "vocab.txt").write("".join(f"{word}\n" for word in words).encode())
    cut = sum(len(words_of(row.text)) >= length for row in rows)
    print(f"DataFrame: {folder / 'dataframe'} ({len(rows):,} captions, {cut:,} cut to {length - 1} words)")
    print(f"Vocabulary: {folder / 'vocab.txt'} (the net needs {len(words) + 1:,} ids)")


def caption(
    run: RunArgument,
    photographs: Annotated[list[str], typer.Argument(metavar="PHOTOGRAPH...")],
    vocab: Annotated[str, typer.Option(help="The vocabulary that the captions were converted with.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a caption for each photograph, with a run's LRCN."""
    opened = named_run(run, store)
    refuse_script_run(opened, "caption")
    succeeded_result(opened)
    run_with_model("caption", "Writing captions", opened.folder, vocab, *photographs)
