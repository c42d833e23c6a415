"""Builds the model that a recipe names, and puts the loop's parts around it."""

import inspect
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import keras
import numpy as np

from trainshed.config.code_refs import builder_of
from trainshed.config.recipe import Recipe
from trainshed.config.user_code import find_function, unpack_code
from trainshed.data.loader.epochs import in_steps
from trainshed.data.loader.packing import feature_names
from trainshed.data.scores import metrics_of
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import LABEL, VOCABULARY, Field
from trainshed.errors import InputError
from trainshed.launch.protocol import Job
from trainshed.runs.run import Run
from trainshed.spec import Column, DataSpec
from trainshed.store import Location
from trainshed.training.cpu import speed_up_lstms
from trainshed.training.encoders.offered import Encoders
from trainshed.training.interfaces import Parts
from trainshed.training.metrics.selection import accumulators_for
from trainshed.training.tasks.activations import layer_outputs
from trainshed.training.tasks.optimizer import KerasUpdate, optimizer_for
from trainshed.training.tasks.preprocessing import Preprocessing
from trainshed.training.tasks.published_model import published_model
from trainshed.training.tasks.sampled_softmax import SampledSoftmax
from trainshed.training.tasks.supervised import Supervised
from trainshed.training.tasks.warm_start import start_from
from trainshed.training.tasks.wiring import Wiring

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltModel:
    """A Keras model with its run, its prepared data and the parts that train it."""

    run: Run
    """The run that trains, or has trained, the model. Its recipe counts in steps."""
    prepared: Prepared
    model: keras.Model
    parts: Parts


def build_model(job: Job) -> BuiltModel:
    run, prepared = Run.open(job.trained_uri or job.run_uri), Prepared.open(Location(job.prepared_uri))
    run = replace(run, attempt=run.attempt.model_copy(update={"recipe": in_steps(run.recipe, prepared.manifest)}))
    unpack_code(run.code(), Path(job.scratch))
    files = {name: str((run.store / copy).local_copy(Path(job.scratch))) for name, copy in run.attempt.files.items()}
    encoders = Encoders(run, prepared.schema, Path(job.scratch))
    return BuiltModel(run, prepared, *_model_and_parts(run.recipe, prepared, files, encoders, job.rank))


def _target(label: Field, sequence_length: int) -> Column:
    """Returns a label as a loss gets it."""
    if label.type == "classes":
        return replace(label.column, shape=(label.column.size,), dtype="float32")
    return replace(label.column, shape=tuple(size or sequence_length for size in label.column.shape))


def _spec(recipe: Recipe, prepared: Prepared, feed: Preprocessing, files: dict[str, str]) -> DataSpec:
    schema, splits = prepared.schema, prepared.manifest.splits.values()
    given = {name: feed.column(key) for name, key in schema.input_keys.items()}
    extras = {each.input_name(extra) for each in schema.inputs for extra in each.extras}
    by_name = schema.model_takes == "dict"
    targets = {each.name if by_name else LABEL: _target(each, recipe.train.sequence_length) for each in schema.labels}
    return DataSpec(
        columns={name: column for name, column in given.items() if name not in extras} | targets,
        num_classes=schema.label.column.size or 1,
        class_names=schema.label.column.names,
        vocabulary=prepared.vocabulary if schema.inputs[0].file == VOCABULARY else None,
        labels=tuple(sorted({index for split in splits for index in split.class_counts.get(LABEL, ())})),
        files=files,
        feature_names=feature_names(schema),
        extras={name: column for name, column in given.items() if name in extras},
        target_names=tuple(targets),
    )


def _model_and_parts(
    recipe: Recipe, prepared: Prepared, files: dict[str, str], encoders: Encoders, rank: int
) -> tuple[keras.Model, Parts]:
    manifest, schema, train = prepared.manifest, prepared.schema, recipe.train
    feed = Preprocessing(recipe, prepared)
    spec = replace(_spec(recipe, prepared, feed, files), encoders=encoders.by_input)
    keras.config.set_dtype_policy(train.precision)
    keras.utils.set_random_seed(recipe.seed)
    model = _build(recipe, spec)
    wiring = Wiring(model, schema)
    if not model.built:
        columns = {key: feed.column(key) for key in wiring.keys.values()}
        model(wiring.inputs({key: np.zeros((1, *filter(None, c.shape)), c.dtype) for key, c in columns.items()}))
    encoders.refuse_unused()
    if wiring.unused and rank == 0:
        log.warning("The model has no input for the columns %s.", ", ".join(map(repr, wiring.unused)))
    speed_up_lstms(model)
    update = KerasUpdate(optimizer_for(model, train), model.trainable_variables, train)
    sampled = train.sampled_softmax
    parts = Parts(
        feed=feed,
        objective=SampledSoftmax(model, spec, recipe) if sampled else Supervised(model, wiring, train, manifest),
        update=update,
        publish=partial(published_model, model, wiring, feed, schema),
        start=partial(start_from, model, train.init_from),
        features=partial(layer_outputs, model, feed, wiring),
        set_rate_factor=update.rate_factor.assign,
        accumulators=[accumulators_for(metrics_of(train, manifest, each), each.column) for each in schema.labels],
    )
    return model, model.training_parts(recipe, spec, parts) if hasattr(model, "training_parts") else parts


def _build(recipe: Recipe, spec: DataSpec) -> keras.Model:
    name, arguments = builder_of(recipe.model), recipe.model.args
    builder = find_function("model.builder", name)
    try:
        inspect.signature(builder).bind(spec, **arguments)
    except TypeError as error:
        raise InputError(f"model.args do not suit '{name}': {error}. Write it as build(spec, **args).") from None
    model = builder(spec, **arguments)
    if not isinstance(model, keras.Model):
        raise InputError(f"model.builder '{name}' returned {type(model).__name__}. Return a keras.Model.")
    return model
