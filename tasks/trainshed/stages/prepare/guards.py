"""Refuses prepared data that can teach nothing, and warns of data whose scores would mislead."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from trainshed.config.data import Data
from trainshed.data.notes import BLANK_IMAGES, Notes
from trainshed.data.shards.prepared import Manifest, Prepared, Split
from trainshed.data.shards.row_facts import Hashes
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.store import Location

_MOST_COMPARED_ROWS = 10**6
# Fewer rows of a class than this may be missing by chance.
_EXPECTED_ROWS = 5
_SHOWN_CLASSES = 3


def _has_one_value(train: Split, label: Field) -> bool:
    return label.key in train.constant or len(train.class_counts.get(label.key, ())) == 1


def refuse_misfit(prepared: Prepared) -> None:
    """Refuses data that a builder which takes one tensor cannot be given as it expects."""
    schema = prepared.schema
    if schema.model_takes == "packed":
        _ = prepared.packer
    elif schema.model_takes == "tensor" and (sizes := schema.inputs[0].fitted.get("found_sizes")):
        raise InputError(
            f"The images have {'sizes such as' if sizes[1:] else 'the size'} {' and '.join(sizes)}, which leaves open "
            "what the model should get. Set transform.resize to [height, width]."
        )


def refuse_useless(manifest: Manifest, data: Data) -> None:
    schema, train, source = manifest.data_schema, manifest.splits["train"], data.source_of("train")
    if data.classes != "any" and all(_has_one_value(train, label) for label in schema.labels):
        classes = _named(schema.label, list(train.class_counts.get(schema.label.key, ())))
        found = f"the one class {classes}" if classes else "the same value"
        raise InputError(
            f"{source}: all {train.rows:,} training rows have {found} in '{schema.label.name}', so there is nothing to "
            "learn. Check the labels, and that each class of images has a folder. For a model that uses no labels, "
            "set data.classes to any."
        )
    keys = {each.key for each in schema.inputs}
    if schema.sampling == "rows" and train.rows > 1 and keys <= set(train.constant):
        raise InputError(
            f"{source}: all {train.rows:,} training rows have the same inputs, so there is nothing to learn. "
            "Check the files, and the columns that the recipe names."
        )


def _named(label: Field, indices: list[int]) -> str:
    names = [repr(label.column.names[index]) if label.column.names else str(index) for index in indices]
    more = len(names) - _SHOWN_CLASSES
    return ", ".join(names[:_SHOWN_CLASSES]) + (f" and {more:,} more" if more > 0 else "")


def label_warnings(manifest: Manifest, data: Data) -> Iterator[str]:
    labels, train = manifest.data_schema.labels, manifest.splits["train"]
    for label in labels:
        if len(labels) > 1 and _has_one_value(train, label):
            yield f"The label '{label.name}' is the same in all {train.rows:,} training rows."
        trained = train.class_counts.get(label.key, {})
        for name, split in manifest.splits.items():
            found = split.class_counts.get(label.key, {})
            if new := [index for index in found if index not in trained]:
                share = f"{sum(found[index] for index in new):,} of {split.rows:,}"
                yield f"{share} {name} rows have classes that no training row has: {_named(label, new)}."
            expected = [index for index, rows in trained.items() if rows * split.rows >= _EXPECTED_ROWS * train.rows]
            if name in data.splits and (absent := [index for index in expected if index not in found]):
                yield (
                    f"The {name} data lacks {len(absent):,} of the {len(trained):,} classes of the training data: "
                    f"{_named(label, absent)}. Its scores say nothing of those."
                )


def _hashes(file: Location) -> Hashes:
    return np.frombuffer(file.read(), np.uint64)


def _repeated_rows(job: PrepareJob, folder: Location, train: Split, split: Split) -> tuple[int, int]:
    """Returns how many of a split's first rows are training rows too, and how many were looked for."""
    hashes = np.empty(0, np.uint64)
    for shard in (shard for shard in split.shards if len(hashes) < _MOST_COMPARED_ROWS):
        hashes = np.concatenate([hashes, _hashes(folder / shard.name)])
    distinct, counts = np.unique(hashes, return_counts=True)
    wanted = job.spark.broadcast(distinct)

    def found_in(files: Iterable[Location]) -> list[NDArray[np.bool_]]:
        found = np.zeros(len(wanted.value), bool)
        for rows in map(_hashes, files):
            places = np.searchsorted(wanted.value, rows) % len(found)
            found[places[wanted.value[places] == rows]] = True
        return [found]

    files = [folder / shard.name for shard in train.shards]
    tasks = job.spark.parallelize(files, min(len(files), job.spark.defaultParallelism))
    found = tasks.mapPartitions(found_in).reduce(np.logical_or)
    wanted.destroy()
    return int(counts[found].sum()), len(hashes)


def content_warnings(job: PrepareJob, manifest: Manifest, notes: Notes) -> Iterator[str]:
    schema, splits = manifest.data_schema, manifest.splits
    if blank := notes.counts[BLANK_IMAGES]:
        images = sum(split.rows for split in splits.values()) * sum(each.type == "image" for each in schema.inputs)
        yield f"{blank:,} of {images:,} images are of one colour all over, or are missing."
    for name in job.plan.sources:
        if job.row_hashes and name != "train":
            repeated, compared = _repeated_rows(job, job.row_hashes, splits["train"], splits[name])
            if repeated:
                unit = "rows" if schema.sampling == "rows" else "sentences"
                yield f"{repeated:,} of {compared:,} {name} {unit} are also training {unit}, which flatters the scores."
