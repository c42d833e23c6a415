"""Builds the model that a recipe names, and puts the loop's parts around it."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import keras
import numpy as np

from trainshed.config.recipe import Recipe
from trainshed.data.loader.epochs import in_steps
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError
from trainshed.launch.protocol import Job
from trainshed.runs.run import Run
from trainshed.spec import Column, DataSpec
from trainshed.store import Location
from trainshed.training.cpu import speed_up_lstms
from trainshed.training.interfaces import Parts
from trainshed.training.metrics.selection import accumulators_for
from trainshed.training.tasks.activations import layer_outputs
from trainshed.training.tasks.optimizer import KerasUpdate
from trainshed.training.tasks.preprocessing import ImageFeed, TableFeed, unchanged
from trainshed.training.tasks.published_model import published_model
from trainshed.training.tasks.sampled_softmax import SampledSoftmax
from trainshed.training.tasks.supervised import Supervised
from trainshed.training.tasks.warm_start import start_from
from trainshed.training.user_code import find_function, unpack_code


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
    unpack_code(run, Path(job.scratch))
    files = {name: str((run.store / copy).local_copy(Path(job.scratch))) for name, copy in run.attempt.files.items()}
    return BuiltModel(run, prepared, *_model_and_parts(run.recipe, prepared, files))


def _model_and_parts(recipe: Recipe, prepared: Prepared, files: dict[str, str]) -> tuple[keras.Model, Parts]:
    manifest = prepared.manifest
    feed: ImageFeed | TableFeed | None = None
    if manifest.is_text:
        columns = dict.fromkeys(("tokens", "label"), Column((recipe.train.sequence_length,), "int32"))
    else:
        feed = TableFeed(prepared) if manifest.fields else ImageFeed(recipe.transform, prepared)
        columns = {manifest.input_name: Column(feed.shape, "float32"), "label": manifest.columns["label"]}
    labels = tuple(sorted({label for split in manifest.splits.values() for label in split.class_counts or ()}))
    vocabulary = None if feed else prepared.vocabulary
    names = tuple(name for field in manifest.fields for name in field.feature_names) or None
    spec = DataSpec(columns, manifest.num_classes, manifest.class_names, vocabulary, labels, files, names)
    keras.config.set_dtype_policy(recipe.train.precision)
    keras.utils.set_random_seed(recipe.seed)
    model = _build(recipe, spec)
    speed_up_lstms(model)
    update = KerasUpdate(model, recipe.train)
    parts = Parts(
        feed=feed or unchanged,
        objective=(SampledSoftmax if recipe.train.sampled_softmax else Supervised)(model, spec, recipe),
        update=update,
        publish=partial(published_model, model, spec, feed),
        start=partial(start_from, model, recipe.train.init_from),
        features=partial(layer_outputs, model, feed or unchanged, spec.input_name),
        set_rate_factor=update.rate_factor.assign,
        accumulators=accumulators_for(recipe.train.metrics, spec),
    )
    return model, model.training_parts(recipe, spec, parts) if hasattr(model, "training_parts") else parts


def _build(recipe: Recipe, spec: DataSpec) -> keras.Model:
    name, arguments = recipe.model.builder, recipe.model.args
    builder = find_function("model.builder", name)
    try:
        inspect.signature(builder).bind(spec, **arguments)
    except TypeError as error:
        raise InputError(f"model.args do not suit '{name}': {error}. Write it as build(spec, **args).") from None
    model = builder(spec, **arguments)
    if not isinstance(model, keras.Model):
        raise InputError(f"model.builder '{name}' returned {type(model).__name__}. Return a keras.Model.")
    if not model.built:
        model(np.zeros((1, *(size or 1 for size in spec.input.shape)), spec.input.dtype))
    return model
