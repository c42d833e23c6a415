"""Refuses an image size that cannot fit in memory, before the machine finds that out by swapping."""

import math

import psutil

from trainshed.config.recipe import Recipe
from trainshed.config.settings import validate
from trainshed.config.target import Target
from trainshed.data.columns.image import Image
from trainshed.data.readers.image_decoding import MAX_PIXELS
from trainshed.errors import InputError

_FLOAT_BYTES = 4


def _memory_of_a_worker(target: Target, workers: int) -> float:
    if target.emr:
        return min(each.yarn_mib * 2**20 / max(1, each.gpus) for each in target.emr.hardware.values())
    return psutil.virtual_memory().total / workers if target.kind == "local" else math.inf


def check_image_sizes(recipe: Recipe, target: Target, workers: int) -> None:
    sizes = {"transform.resize": recipe.transform.resize}
    for name, typed in recipe.data.declared_inputs.items():
        if typed.type == "image":
            sizes[f"data.inputs.{name}.size"] = validate(Image, typed.options, f"data.inputs.{name}").size
    rows = recipe.train.worker_batch_size or math.ceil(recipe.train.batch_size / workers)
    channels, memory = 1 if recipe.transform.color == "grey" else 3, _memory_of_a_worker(target, workers)
    for key, (height, width) in ((key, size) for key, size in sizes.items() if size):
        if height * width > MAX_PIXELS:
            raise InputError(f"{key} is {height}x{width}, and an image may have {MAX_PIXELS:,} pixels. Lower it.")
        if (needed := rows * height * width * channels * _FLOAT_BYTES) > memory:
            raise InputError(
                f"{key} is {height}x{width}. A worker's {rows} images of a batch would take {needed / 2**30:,.1f} GiB, "
                f"and it has {memory / 2**30:,.1f} GiB of memory. Lower that size or train.batch_size."
            )
