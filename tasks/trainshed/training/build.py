"""Builds the model that a recipe names, and puts the loop's parts around it."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from trainshed.config.code_refs import DEFAULT_BUILDERS, builder_of
from trainshed.config.recipe import Recipe
from trainshed.config.user_code import find_function, unpack_code
from trainshed.data.codes import codes_among
from trainshed.data.columns.augment import augments_of
from trainshed.data.columns.number import edges_of
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.epochs import in_steps
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import LABEL, VOCABULARY, Schema
from trainshed.errors import InputError
from trainshed.launch.protocol import Job
from trainshed.runs.run import Run
from trainshed.spec import DataSpec
from trainshed.store import Location
from trainshed.training.batch_norm import fuse_batch_norms
from trainshed.training.cpu import speed_up_convolutions, speed_up_lstms
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.hooks.compiled_loss import CompiledLoss
from trainshed.training.hooks.parts import check_model, refuse_hooks, uses_hooks, with_hooks
from trainshed.training.hooks.several_workers import check_shareable, join_rows
from trainshed.training.interfaces import Batch, Parts
from trainshed.training.labels.head import Head, heads_of
from trainshed.training.parts.activations import layer_outputs
from trainshed.training.parts.default_update import update_for
from trainshed.training.parts.global_batch import ComparesRows, compares_rows
from trainshed.training.parts.preprocessing import Preprocessing
from trainshed.training.parts.probe import ModelProbe, made_up_batch
from trainshed.training.parts.published_model import Published
from trainshed.training.parts.sampled_softmax import SampledSoftmax
from trainshed.training.parts.supervised import Supervised
from trainshed.training.parts.wiring import Wiring
from trainshed.training.pretrained.offered import PretrainedNetworks
from trainshed.training.step_state import StepState, step_state
from trainshed.training.warm_start.copying import start_from

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltModel:
    """A Keras model with its run, its prepared data and the parts that train it."""

    run: Run
    """The run that trains, or has trained, the model. Its recipe counts in steps."""
    prepared: Prepared
    model: keras.Model
    parts: Parts
    probe: ModelProbe | None
    """None if the model has replaced the feed or the objective, which may then take any batch."""
    loss: CompiledLoss | None
    scored_outputs: Callable[[Batch], Any] | None
    """Gives for a stored batch what the published model should. None if the model publishes itself in its own way."""
    compares_rows: ComparesRows = None
    heads: Sequence[Head] = ()
    """Those that score the model's outputs. Empty if the model scores itself, or its outputs are no labels."""
    all_heads: Sequence[Head] = ()
    """One for each label."""

    def step_state(self, workers: int) -> StepState:
        """Finds the non-trainable state to synchronise. Refuses a model that workers would train otherwise than one."""
        state, train = step_state(self.model, self.parts, self.probe), self.run.recipe.train
        if workers > 1 and self.probe and self.loss:
            weighted = bool(self.prepared.schema.weight or train.class_weight)
            check_shareable(self.model, self.parts, self.loss, self.probe, weighted, bool(self.compares_rows))
        return state

    def share_loss(self, collectives: Collectives) -> None:
        if self.compares_rows and collectives.size > 1 and not self.parts.train_step:
            recipe = self.run.recipe
            mixes = any(each.mixup for each in augments_of(recipe, self.prepared.schema).values())
            join_rows(self.model, self.parts, self.compares_rows, recipe, mixes, collectives)


def build_model(job: Job) -> BuiltModel:
    run, prepared = Run.open(job.trained_uri or job.run_uri), Prepared.open(Location(job.prepared_uri))
    run = replace(run, attempt=run.attempt.model_copy(update={"recipe": in_steps(run.recipe, prepared.manifest)}))
    prepared = prepared.for_model(run.recipe)
    unpack_code(run.code(), Path(job.scratch))
    files = {name: str((run.store / copy).local_copy(Path(job.scratch))) for name, copy in run.attempt.files.items()}
    return _built(run, prepared, files, PretrainedNetworks(run, prepared.schema, Path(job.scratch)), job.rank)


def _spec(
    recipe: Recipe, prepared: Prepared, feed: Preprocessing, heads: Sequence[Head], files: dict[str, str]
) -> DataSpec:
    schema, splits = prepared.schema, prepared.manifest.splits.values()
    given = {name: feed.column(key) for name, key in schema.input_keys.items()}
    extras = {each.input_name(extra) for each in schema.inputs for extra in each.extras}
    by_name = schema.model_takes == "dict"
    targets = {each.label.name if by_name else LABEL: each.as_target(recipe.train.sequence_length) for each in heads}
    return DataSpec(
        columns={name: column for name, column in given.items() if name not in extras} | targets,
        num_classes=schema.label.column.size or 1,
        class_names=schema.label.column.names,
        vocabulary=prepared.vocabulary if schema.inputs[0].file == VOCABULARY else None,
        labels=tuple(sorted({index for split in splits for index in split.class_counts.get(LABEL, ())})),
        files=files,
        feature_names=prepared.packer.names or None,
        extras={name: column for name, column in given.items() if name in extras},
        target_names=tuple(targets),
        codes=codes_among(prepared) if _builder(recipe, schema) == DEFAULT_BUILDERS[-1] else frozenset(),
        edges={each.input_name(): edges_of(each) for each in schema.inputs if by_name and "edges" in each.fitted},
    )


def _built(run: Run, prepared: Prepared, files: dict[str, str], encoders: PretrainedNetworks, rank: int) -> BuiltModel:
    recipe, manifest, schema, train = run.recipe, prepared.manifest, prepared.schema, run.recipe.train
    feed = Preprocessing(recipe, prepared)
    heads = [head.scored_by(recipe, manifest) for head in heads_of(schema, prepared.read)]
    spec = replace(_spec(recipe, prepared, feed, heads, files), encoders=encoders.by_input)
    keras.config.set_dtype_policy(train.precision)
    keras.utils.set_random_seed(recipe.seed)
    model = _build(_builder(recipe, schema), recipe.model.args, spec)
    check_model(model)
    if schema.label.stands_alone:
        refuse_hooks(model, schema.label)
        model = heads[0].network(model)
    wiring = Wiring(model, schema)
    if not model.built:
        columns = {key: feed.column(key) for key in wiring.keys.values()}
        model(wiring.inputs({key: np.zeros((1, *filter(None, c.shape)), c.dtype) for key, c in columns.items()}))
    encoders.refuse_unused()
    if wiring.unused and rank == 0:
        log.warning("The model has no input for the columns %s.", ", ".join(map(repr, wiring.unused)))
    speed_up_lstms(model)
    speed_up_convolutions(model)
    fuse_batch_norms(model)
    update = update_for(model, recipe)
    from_logits = recipe.model.from_logits if heads[0].reads_probabilities else True
    probe = ModelProbe(model, wiring, made_up_batch(feed, schema, train.sequence_length), from_logits)
    loss = CompiledLoss(model, wiring, probe, heads, schema, train) if uses_hooks(model) else None
    published = Published(model, wiring, feed, schema, lambda: not loss or bool(loss.heads), heads[0].trimmed_keys)
    defaults = Parts(
        feed=feed,
        objective=SampledSoftmax(model, spec, recipe)
        if train.sampled_softmax
        else Supervised(model, wiring, probe, heads, schema, train, loss),
        update=update,
        publish=published.model,
        start=partial(start_from, model, wiring, recipe, prepared),
        features=partial(layer_outputs, model, feed, wiring),
        set_rate_factor=update.rate_factor.assign,
        accumulators=[head.accumulators() for head in heads],
    )
    if loss:
        defaults = with_hooks(defaults, model, loss, heads, probe, recipe)
    parts = model.training_parts(recipe, spec, defaults) if hasattr(model, "training_parts") else defaults
    if parts.objective is not defaults.objective or parts.update is not defaults.update:
        parts = replace(parts, train_step=None, update=update if parts.update is parts.train_step else parts.update)
    is_default = parts.feed is feed and parts.objective is defaults.objective
    if is_default and not train.sampled_softmax:
        probe.run()
    scored = partial(published.expected, parts.feed) if parts.publish is defaults.publish else None
    compares: ComparesRows = "in the loss" if is_default and heads[0].compares_rows else None
    is_own_loss = is_default and not train.sampled_softmax and (loss or train.loss or probe.adds_own_losses)
    is_own_loss = is_own_loss and schema.sampling == "rows" and not (compares or parts.train_step)
    if is_own_loss and isinstance(parts.objective, Supervised):
        compares = compares_rows(model, parts.objective, probe)
        if compares:
            # The members' rows must not meet in such a loss.
            parts.objective.ensemble = None
    if compares and not run.recipe.train.scoring_batch_size:
        # Such a loss is another one on fewer rows.
        recipe = recipe.model_copy(update={"train": train.model_copy(update={"scoring_batch_size": train.batch_size})})
        run = replace(run, attempt=run.attempt.model_copy(update={"recipe": recipe}))
    used = (loss.heads if loss else heads) if is_default and schema.sampling == "rows" else ()
    if not used and (recipe.evaluate.threshold is not None or recipe.evaluate.interval):
        raise InputError(
            "evaluate.threshold and evaluate.interval need a model whose outputs are scores for its labels, and this "
            "one scores itself. Remove them."
        )
    return BuiltModel(run, prepared, model, parts, probe if is_default else None, loss, scored, compares, used, heads)


def _builder(recipe: Recipe, schema: Schema) -> str:
    return recipe.model.builder or label_kind(schema.label).builder or builder_of(recipe.model)


def _build(name: str, arguments: Mapping[str, Any], spec: DataSpec) -> keras.Model:
    builder = find_function("model.builder", name)
    try:
        inspect.signature(builder).bind(spec, **arguments)
    except TypeError as error:
        raise InputError(f"model.args do not suit '{name}': {error}. Write it as build(spec, **args).") from None
    model = builder(spec, **arguments)
    if not isinstance(model, keras.Model):
        raise InputError(f"model.builder '{name}' returned {type(model).__name__}. Return a keras.Model.")
    return model
