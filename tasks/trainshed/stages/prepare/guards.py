"""Refuses prepared data that can teach nothing, and warns of data whose scores would mislead."""

from collections.abc import Iterator

from trainshed.config.data import Data
from trainshed.config.recipe import Recipe
from trainshed.data.notes import BLANK_IMAGES, Notes
from trainshed.data.shards.prepared import Manifest, Prepared, Split
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError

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


def content_warnings(manifest: Manifest, notes: Notes) -> Iterator[str]:
    if blank := notes.counts[BLANK_IMAGES]:
        columns = sum(each.type == "image" for each in manifest.data_schema.inputs)
        images = columns * sum(split.rows for split in manifest.splits.values())
        yield f"{blank:,} of {images:,} images are of one colour all over, or are missing."


def _all_seen(manifest: Manifest, split: str) -> str:
    unit = "rows" if manifest.data_schema.sampling == "rows" else "sentences"
    return f"All {manifest.seen[split]:,} {split} {unit} have been trained on, so there is no {split} score."


def split_warnings(manifest: Manifest, recipe: Recipe) -> Iterator[str]:
    yield from (_all_seen(manifest, split) for split in manifest.seen if split not in manifest.splits)
    if not (recipe.holdout and "validation" in manifest.splits):
        return
    dates = [each.name for each in manifest.data_schema.inputs if each.type == "datetime"]
    if dates and not recipe.data.split_by:
        yield (
            f"The table has dates, and rows are held out at random, so later rows may score worse than those. "
            f"To hold out the newest, set data.split_by: {{time: {dates[0]}}}."
        )
    if manifest.has_unknown_rows:
        yield (
            "The model that this run starts from may have trained on the held-out rows, so the validation scores may "
            "flatter: it has other inputs, or no list of its rows. Train once without train.init_from."
        )


def refuse_unscored(manifest: Manifest, recipe: Recipe) -> None:
    """Refuses a key that goes by the scores of a split of which training has seen every row."""
    train, gate = recipe.train, recipe.gate
    keys = {
        "sweep": recipe.sweep,
        "train.patience": train.patience,
        "train.lr_schedule.on_rise": train.lr_schedule.on_rise,
    }
    needed = {key: "validation" for key, value in keys.items() if value}
    for key, split in (needed | ({"gate": recipe.gated_split} if gate and gate.judges else {})).items():
        if split in manifest.seen and split not in manifest.splits:
            raise InputError(f"{_all_seen(manifest, split)} {key} needs one. Give it new rows, or remove the key.")
