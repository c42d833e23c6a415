"""Scores the recipe's latest model on this run's data, so that `gate.beat_latest` compares like with like."""

import logging
import secrets
from contextlib import suppress

from trainshed.config.recipe import Gate, Recipe
from trainshed.data.catalog import catalog_inputs
from trainshed.data.notes import taking_notes
from trainshed.data.plan import plan_data
from trainshed.data.scores import score_names
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.data.shards.prepared import Prepared, trained_schema
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError, StoreError
from trainshed.runs.promotion import read_latest
from trainshed.runs.run import Run
from trainshed.runs.scores import describe
from trainshed.runs.serving import serving_of
from trainshed.runs.stage_results import Comparison, ExportedModel, Scores
from trainshed.runs.versions import run_of
from trainshed.spark.errors import plain_errors
from trainshed.spark.session import start_spark
from trainshed.stages.context import StageContext
from trainshed.stages.prepare.for_a_model import encode_for
from trainshed.stages.prepare.passes import PrepareJob

# The rest of `data` says where this run's files are, how they are spelt, and what their labels are.
_PART_OF_A_MODEL = ("prepare", "inputs", "features", "text")

log = logging.getLogger(__name__)


def compare_with_latest(context: StageContext, prepared: Prepared, model: ExportedModel) -> Comparison | None:
    run, gate = context.run, context.run.recipe.gate
    if not (gate and gate.beat_latest):
        return None
    if (latest := read_latest(run.store, run.recipe.name)) is None:
        return Comparison()
    try:
        current = run_of(run.store, latest)
    except InputError:
        # A pointer from before there were versions may have outlived its model.
        return None
    is_ours = (latest.run_id, latest.weights_sha256) == (run.id, model.weights_sha256)
    both_give_scores = model.gives_probabilities and not current.recipe.train.script
    if is_ours or not (both_give_scores and serving_of(current).gives_probabilities):
        return None
    if gate.metric not in score_names(run.trained_by().recipe.train, prepared.manifest):
        return None
    named = Comparison(latest=latest.weights_sha256, run_id=latest.run_id)
    try:
        with plain_errors():
            ours, theirs = _scores(context, gate, prepared, current)
    except InputError as error:
        return named.model_copy(update={"obstacle": str(error)})
    log.info("The latest model, of run %s, on this run's %s data: %s", latest.run_id, gate.split, describe(theirs))
    return named.model_copy(update={"ours": ours, "theirs": theirs})


def _with_our_labels(theirs: Schema, ours: Schema) -> Schema:
    def kinds(schema: Schema) -> set[tuple[str, str]]:
        return {(label.name if len(schema.labels) > 1 else "", label.type) for label in schema.labels}

    if theirs.source != ours.source or not kinds(ours) <= kinds(theirs):
        predicted = ", ".join(f"{label.name} ({label.type})" for label in theirs.labels)
        raise InputError(f"It predicts {predicted} from {theirs.source}, and this run something else.")
    if ours.label.type == "blob":
        raise InputError("Its labels are blobs, which only its own Caffe net can score.")
    if ours.sampling == "token_stream":
        return theirs
    # Our files are read as we read them, whatever its own looked like.
    read = {each.name: {"decimal": each.spelling.decimal, "dates": each.spelling.dates} for each in ours.inputs}
    inputs = tuple(each.spelt(**{k: v for k, v in read.get(each.name, {}).items() if v}) for each in theirs.inputs)
    return theirs.model_copy(update={"inputs": inputs, "labels": ours.labels, "weight": ours.weight, "id": ours.id})


def _reading_our_files(theirs: Recipe, ours: Recipe) -> Recipe:
    data = ours.data.model_copy(update={key: getattr(theirs.data, key) for key in _PART_OF_A_MODEL})
    return theirs.model_copy(update={"data": data, "model": ours.model})


def _scores(context: StageContext, gate: Gate, prepared: Prepared, current: Run) -> tuple[Scores, Scores]:
    run, scratch = context.run, context.run.scratch / secrets.token_hex(8)
    schema, sources = _with_our_labels(trained_schema(current), prepared.schema), catalog_inputs(run.recipe.data)
    labelled = "test" if gate.split in sources.splits else "train"
    plan = plan_data(_reading_our_files(serving_of(current).recipe, run.recipe), sources.kind)
    if schema.sampling == "rows":
        # They are held out alike in either order, and are only scored.
        plan = plan.model_copy(update={"order": "source"})
    job = PrepareJob(start_spark(), plan, scratch / "input", scratch / "parts", SHARD_BYTES)
    try:
        with taking_notes():
            split = encode_for(current, job, sources.splits.get(gate.split, sources.splits["train"]), schema, labelled)
        if schema.sampling == "rows" and split.rows != (rows := prepared.manifest.splits[gate.split].rows):
            raise InputError(f"Prepared in its way, the data has {split.rows:,} rows, and in this run's way {rows:,}.")
        run.test_totals.delete()
        first = context.run_workers("rescore", None, lambda: None, current, job.folder.uri)[0]
    finally:
        with suppress(StoreError):
            run.test_totals.delete()
            scratch.delete()
    return first.test or {}, first.latest_test or {}
