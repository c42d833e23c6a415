"""The evaluate stage: workers score the test set and extract its features, and the first exports the model."""

import logging
from collections import Counter
from contextlib import suppress

import numpy as np

from trainshed.config.recipe import Train
from trainshed.data.baseline import baseline_replicates, baseline_scores
from trainshed.data.distributions import DISTRIBUTIONS, Distributions, distributions_of, drift_between
from trainshed.data.labels.registry import label_kind
from trainshed.data.scores import class_index, has_two_classes, headline_of, positive_class
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError, TrainshedError
from trainshed.runs.baseline import ERROR_SUFFIX, auc_standard_error, beats_baseline
from trainshed.runs.promotion import read_latest
from trainshed.runs.result import FEATURES_MANIFEST, PART_NAMES, FeaturesManifest
from trainshed.runs.run import Run
from trainshed.runs.scores import COUNT
from trainshed.runs.stage_results import (
    ColumnDrift,
    EvaluateResult,
    ExportedModel,
    PrepareResult,
    Scores,
    TrainResult,
)
from trainshed.runs.uncertainty import intervals_of
from trainshed.runs.versions import run_of
from trainshed.stages.context import Compare, StageContext
from trainshed.store import Location
from trainshed.store.records import read_record, write_record

_MOST_CONFUSIONS = 5000

log = logging.getLogger(__name__)


def evaluate(context: StageContext, compare: Compare = lambda *_: None) -> EvaluateResult:
    """Scores the test split and exports the model. `compare` scores the latest model again, which takes Spark."""
    run = context.run
    step = run.result_of(TrainResult).model_step
    run.test_totals.delete()
    results = context.run_workers("evaluate", step, lambda: step, run.trained_by())
    run.test_totals.delete()
    prepared = Prepared.open(Location(run.result_of(PrepareResult).prepared)).for_model(run.trained_by().recipe)
    test = results[0].test
    if split := prepared.manifest.splits.get("test"):
        # Start tokens are not scored.
        expected = split.tokens - split.rows * bool(run.recipe.data.text.start) if split.tokens else split.rows
        if results[0].samples_read != expected:
            raise TrainshedError(f"The workers scored {results[0].samples_read} of the {expected} test samples.")
    context.lease.check()
    _commit_features(run, FeaturesManifest(step=step, files=[file for result in results for file in result.files]))
    confusion: Counter[tuple[int, int]] = Counter()
    for result in results:
        confusion.update({(label, chosen): count for label, chosen, count in result.confusion})
    commonest = [(*pair, count) for pair, count in confusion.most_common(_MOST_CONFUSIONS)]
    pairs = [pair for result in results for pair in result.true_and_predicted]
    charts = results[0].charts.model_copy(update={"true_and_predicted": pairs})
    assert results[0].model is not None
    for limit in results[0].model.limits if prepared.schema.sampling == "rows" else ():
        log.info("%s", limit)
    validation, recipe = run.result_of(TrainResult).validation, run.trained_by().recipe
    # Training validates without a threshold, and not at all in a run of no steps.
    rescored = results[0].validation if recipe.evaluate.threshold is not None or not validation else None
    validation = rescored or validation
    if (analysis := results[0].analysis) and analysis.sampled_scores:
        if analysis.split == "test":
            test = (test or {}) | analysis.sampled_scores
        else:
            rescored = validation = (validation or {}) | analysis.sampled_scores
    scores, replicates, label = {"test": test, "validation": validation}, results[0].replicates, prepared.schema.label
    scored = {split: found for split in replicates if (found := scores[split])}
    baselines = _baselines(run, prepared, scored, results[0].model)
    evaluated = EvaluateResult(
        test=test,
        validation=rescored,
        headline=headline_of(recipe, prepared.manifest, test or validation or {}),
        positive=positive_class(recipe, prepared.manifest, label) if has_two_classes(label) else None,
        analysis=analysis,
        confusion=commonest,
        charts=charts,
        baselines=baselines,
        beats_baseline={
            split: beats_baseline(each, replicates[split], baseline_replicates(prepared, split))
            for split, each in baselines.items()
        },
        intervals={
            split: intervals_of(found, replicates[split], bool(run.recipe.data.split_by), _rarest(prepared, split))
            for split, found in scored.items()
        },
        has_unknown_rows=prepared.manifest.has_unknown_rows and bool(run.recipe.holdout),
        drift=_drift(run, prepared),
        **dict(results[0].model),
    )
    return evaluated.model_copy(update={"comparison": compare(context, prepared, evaluated)})


def _rarest(prepared: Prepared, split: str) -> int | None:
    counts = prepared.manifest.splits[split].class_counts.values()
    return min((rows for each in counts for rows in each.values()), default=None)


def _drift(run: Run, prepared: Prepared) -> list[ColumnDrift]:
    """Compares the columns' distributions with the latest model's, and stores them for later runs to compare with."""
    now = distributions_of(prepared)
    write_record(run.folder / DISTRIBUTIONS, now.shortened())
    with suppress(InputError):
        if latest := read_latest(run.store, run.recipe.name):
            current = run_of(run.store, latest)
            if before := read_record(current.folder / DISTRIBUTIONS, Distributions):
                return drift_between(before, now)
    return []


def _commit_features(run: Run, manifest: FeaturesManifest) -> None:
    """Deletes stale feature files, then writes the manifest. Not sooner: the workers may have refused to resume."""
    folder = run.folder / "features"
    if not run.recipe.features:
        (folder / FEATURES_MANIFEST).delete()
        folder.delete_matching(PART_NAMES)
        return
    written = {file.name for file in manifest.files}
    for file in (file for file in folder.matching(PART_NAMES) if file.name not in written):
        file.delete()
    write_record(folder / FEATURES_MANIFEST, manifest)


def _baselines(
    run: Run, prepared: Prepared, scores: dict[str, Scores], model: ExportedModel
) -> dict[str, dict[str, float]]:
    """Gives the trivial predictor's value of each score that it has too."""
    baselines = {}
    for split, found in scores.items():
        trivial = baseline_scores(prepared, split, run.recipe.data.text.start)
        comparable = [name for name in found if model.has_default_loss or name.rpartition("/")[2] != "loss"]
        baselines[split] = {name: trivial[name] for name in comparable if name in trivial}
        baselines[split] |= auc_errors(prepared, split, run.trained_by().recipe.train, found)
    return {split: each for split, each in baselines.items() if each}


def auc_errors(prepared: Prepared, split: str, train: Train, scores: Scores) -> dict[str, float]:
    """Returns the standard error under chance of each AUC among a split's scores, from its class counts."""
    stored, errors = prepared.manifest.splits[split], {}
    for label in prepared.schema.labels:
        if (
            not (kind := label_kind(label)).has_classes
            or (name := prepared.schema.score_name(label, "auc")) not in scores
        ):
            continue
        counts = Counter(stored.class_counts.get(label.key, {}))
        # The manifest counts only the classes of a label that picks one.
        for shard in () if kind.picks_one else stored.shards:
            indices = kind.indices(column_array(read_table(prepared.folder / shard.name), label.key))
            assert indices is not None
            counts.update(dict(enumerate(np.bincount(indices).tolist())))
        ranked = list(counts)
        for metric in train.metrics:
            if metric.name == "auc" and metric.label in (None, label.name) and "positive" in metric.args:
                ranked = [class_index(label.column, metric.args["positive"], "train.metrics 'auc'")]
        # With `train.validation_batches`, only some of the rows are scored.
        positives = [counts[index] * scores[COUNT] / stored.rows for index in ranked]
        errors[name + ERROR_SUFFIX] = auc_standard_error(positives, scores[COUNT])
    return errors
