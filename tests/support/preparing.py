"""Runs the prepare stage in this process, and reads back what it wrote."""

import json

import pyarrow as pa

from tests.support.data import make_lmdb, pictures
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.project.recipe_file import recipe_from
from trainshed.stages.prepare.stage import prepare_data
from trainshed.store import Location

IMAGES, LABELS = pictures(101, (6, 5, 3))


def recipe_of(overrides):
    document = {"name": "test", "data": {"holdout": 0}, "model": {"builder": "lenet"}, "train": {"steps": 1}}
    return recipe_from(document, json.loads(json.dumps(overrides, default=str)), "test")


def prepare(spark, folder, overrides, **options):
    return prepare_data(spark, recipe_of(overrides), Location(str(folder / "store")), **options)[0]


def prepare_in_small_shards(spark, folder):
    """IMAGES and LABELS, in their order."""
    overrides = {"data.train": make_lmdb(folder / "train", IMAGES, LABELS), "data.order": "source"}
    return prepare(spark, folder, overrides, piece_bytes=4000)


def table_of(prepared, split="train"):
    """The rows as they were read. `scored_rows` leaves out the test rows that training has too."""
    return scored_rows(prepared.with_given_test(), split)


def scored_rows(prepared, split):
    return pa.concat_tables(
        read_table(prepared.folder / shard.name) for shard in prepared.manifest.splits[split].shards
    )


def images_of(prepared, split="train"):
    table = table_of(prepared, split)
    return column_array(table, "image", prepared.manifest.columns["image"].shape), column_array(table, "label")


def sentences_of(prepared, split="train"):
    return [" ".join(prepared.vocabulary[i] for i in row) for row in table_of(prepared, split)["tokens"].to_pylist()]
