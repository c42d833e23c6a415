"""`trainshed convert`: any image source to a Caffe LMDB and a mean file."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainshed.cli.options import SetOption
from trainshed.config.overrides import recipe_from
from trainshed.config.target import load_target
from trainshed.config.yaml_io import parse_overrides
from trainshed.errors import InputError
from trainshed.runs.stage_results import PrepareResult
from trainshed.stages.plan import plan_run
from trainshed.stages.runner.spark_submit import run_stages
from trainshed.store import Location

if TYPE_CHECKING:
    from trainshed.data.readers.image_decoding import Pixels
    from trainshed.data.shards.prepared import Prepared

# LMDB's limit is 511 bytes, and a character takes up to four.
_LONGEST_NAME = 120


def convert(
    source: Annotated[str, typer.Argument(help="Images in any form that data.train takes.")],
    lmdb: Annotated[str, typer.Argument(help="The LMDB folder to write.")],
    mean: Annotated[
        str | None, typer.Option(help="The mean file to write [default: mean.binaryproto in the LMDB].")
    ] = None,
    resize: Annotated[str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Resize each image.")] = None,
    shuffle: Annotated[bool, typer.Option(help="Caffe reads in key order, so classes must be mixed.")] = True,
    assignments: SetOption = None,
) -> None:
    """Write images as a Caffe LMDB, with their mean."""
    from trainshed.caffe.formats.weight_files import write_mean
    from trainshed.data.readers.lmdb import write_lmdb
    from trainshed.data.shards.prepared import Prepared
    from trainshed.data.shards.schema import class_lines

    folder = Location.parse(lmdb)
    mean_file = Location.parse(mean) if mean else folder / "mean.binaryproto"
    outputs = (folder, folder / "data.mdb", folder / "classes.txt", mean_file)
    _refuse_existing(outputs)
    document = {
        "name": "convert",
        "data": {"train": source, "order": "shuffled" if shuffle else "source", "classes": "any", "holdout": 0},
        "transform": {"mean": "pixel", "color": "auto_bgr", "resize": resize and resize.lower().split("x")},
        "model": {"builder": "lenet"},
        "train": {"steps": 1},
    }
    recipe = recipe_from(document, parse_overrides(assignments or []), "convert")
    with tempfile.TemporaryDirectory(prefix="trainshed-convert-") as scratch:
        run = plan_run(recipe, load_target("local"), Location(scratch), "convert", 1)
        run_stages(run, ["prepare"])
        prepared = Prepared.open(Location(run.result_of(PrepareResult).prepared))
        if prepared.schema.sampling != "rows":
            raise InputError(f"{source} holds text. Give images.")
        write_lmdb(Path(scratch) / "data.mdb", _records(prepared))
        _refuse_existing(outputs)
        write_mean(mean_file, prepared.mean.transpose(2, 0, 1))
        if names := prepared.schema.label.column.names:
            (folder / "classes.txt").write(class_lines(names).encode())
        (folder / "data.mdb").upload(Path(scratch) / "data.mdb")
    print(f"LMDB: {folder} ({prepared.manifest.splits['train'].rows:,} records)\nMean: {mean_file}")


def _refuse_existing(outputs: Sequence[Location]) -> None:
    for output in outputs:
        if output.is_file():
            raise InputError(f"{output} exists already, and is never overwritten. Name another place, or remove it.")


def _records(prepared: "Prepared") -> Iterator[tuple[str, "Pixels", int]]:
    """Yields the key, pixels and label of each image.

    Keys start with a running number, as convert_imageset's do, so that the LMDB keeps this order.
    """
    from trainshed.data.readers.image_decoding import decode_image, recolored
    from trainshed.data.shards.arrow_io import column_array, read_table

    shape = tuple(filter(None, prepared.manifest.columns["image"].shape))
    number = 0
    for shard in prepared.manifest.splits["train"].shards:
        table = read_table(prepared.folder / shard.name)
        # Large files are stored as they are if they are to become grey.
        files = (recolored(decode_image(file), "rgb", "grey") for file in column_array(table, "image"))
        images = files if prepared.schema.encoded_keys else column_array(table, "image", shape)
        columns = table["SampleID"].to_pylist(), images, table["label"].to_pylist()
        for name, pixels, label in zip(*columns, strict=True):
            key = f"{number:08d}"
            yield key if name == key else f"{key}_{name[-_LONGEST_NAME:]}", pixels, label
            number += 1
