"""What a `train.script` calls to read the data that its recipe prepared."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed.config.settings import suggestion
from trainshed.data.loader.batches import open_batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.launch.protocol import Job
from trainshed.runs.run import Run
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.worker.script.job import JOB_VARIABLE

_BATCHES_A_READ = 8
_TOKEN_WEIGHT = "weight"


def _job_and_data() -> tuple[Job, Prepared]:
    if JOB_VARIABLE not in os.environ:
        raise InputError("Prepared data can be read only within a run. Name this script in train.script.")
    job = Job.model_validate_json(os.environ[JOB_VARIABLE])
    if not job.prepared_uri:
        raise InputError("The recipe prepares no data. Set data.train, or let the script read its own.")
    return job, Prepared.open(Location(job.prepared_uri))


def _arrays(schema: Schema) -> dict[str, tuple[str, Column]]:
    """Returns the key in a batch, and the description, of each array by the name that the script knows."""
    arrays = {}
    for field in schema.fields:
        arrays[field.name] = (field.key, field.column)
        arrays |= {f"{field.name}:{extra}": (field.key_of(extra), column) for extra, column in field.extras.items()}
    if schema.sampling == "token_stream":
        arrays[_TOKEN_WEIGHT] = (_TOKEN_WEIGHT, Column((None,), "float32"))
    return arrays


def prepared_columns() -> dict[str, Column]:
    """Describes each array in the batches of `prepared_dataset`, such as how many classes or words it has."""
    return {name: column for name, (_, column) in _arrays(_job_and_data()[1].schema).items()}


def prepared_dataset(split: str, batch_size: int, *, first_step: int = 0, sequence_length: int = 20) -> tf.data.Dataset:
    """Reads a split of the recipe's `data`, as batches that are dicts by column name.

    Args:
        split: `train` never ends, and holds this worker's share of each batch. Which records form a step does not
            depend on the number of workers. `validation` and `test` hold each record once, on any worker that asks.
        batch_size: The rows of one step, on all workers together.
        first_step: For `train`, the steps already taken, so that a restored script goes on where it was.
        sequence_length: For plain text, the tokens in a row.

    Example:
        batches = strategy.distribute_datasets_from_function(lambda _: prepared_dataset("train", 64))
    """
    job, prepared = _job_and_data()
    if split not in prepared.manifest.splits:
        raise InputError(f"The recipe's data has no split '{split}'. {suggestion(split, prepared.manifest.splits)}")
    rank, workers = (job.rank, len(job.peers)) if split == "train" else (0, 1)
    if batch_size < workers or first_step < 0 or sequence_length < 1:
        raise InputError(f"Give a batch_size of {workers} or more, a first_step from 0 and a sequence_length from 1.")
    recipe = Run.open(job.run_uri).recipe
    sizes = {"batch_size": batch_size, "scoring_batch_size": batch_size, "sequence_length": sequence_length}
    recipe = recipe.model_copy(update={"train": recipe.train.model_copy(update=sizes)})
    batches, arrays = open_batches(prepared, split, recipe, rank, workers, Path(job.scratch)), _arrays(prepared.schema)

    def stored() -> Iterator[Columns]:
        if split != "train":
            yield from batches.scoring(rank, workers)
            return
        for start in count(first_step, _BATCHES_A_READ):
            block = batches.training(range(start, start + _BATCHES_A_READ))
            yield from ({key: block[key][index] for key, _ in arrays.values()} for index in range(_BATCHES_A_READ))

    def named() -> Iterator[Columns]:
        return ({name: _widened(batch[key]) for name, (key, _) in arrays.items()} for batch in stored())

    first = next(named())
    signature = {name: tf.TensorSpec((None, *array.shape[1:]), array.dtype) for name, array in first.items()}
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.from_generator(named, output_signature=signature).with_options(options).prefetch(2)


def _widened(array: np.ndarray) -> np.ndarray:
    """Indices are stored in the narrowest type, for which TensorFlow has few kernels. Pixels have four axes."""
    return array.astype(np.int32) if array.dtype.kind in "iub" and array.ndim < 4 else array
