"""The evaluate stage: workers score the test set and extract its features, and the first exports the model."""

from collections import Counter

from trainshed.data.baseline import baseline_scores
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import TrainshedError
from trainshed.runs.result import FEATURES_MANIFEST, PART_NAMES, FeaturesManifest
from trainshed.runs.run import Run
from trainshed.runs.stage_results import EvaluateResult, ExportedModel, PrepareResult, Scores, TrainResult
from trainshed.stages.context import StageContext
from trainshed.store import Location
from trainshed.store.records import write_record

_MOST_CONFUSIONS = 5000


def evaluate(context: StageContext) -> EvaluateResult:
    run = context.run
    step = run.result_of(TrainResult).model_step
    run.test_totals.delete()
    results = context.run_workers("evaluate", step, lambda: step, run.trained_by())
    run.test_totals.delete()
    prepared = Prepared.open(Location(run.result_of(PrepareResult).prepared))
    test = results[0].test
    if split := prepared.manifest.splits.get("test"):
        # Start tokens are not scored.
        expected = split.tokens - split.rows * bool(run.recipe.data.text.start) if split.tokens else split.rows
        if (scored := test["samples"] if test else 0) != expected:
            raise TrainshedError(f"The workers scored {scored} of the {expected} test samples.")
    context.lease.check()
    _commit_features(run, FeaturesManifest(step=step, files=[file for result in results for file in result.files]))
    confusion: Counter[tuple[int, int]] = Counter()
    for result in results:
        confusion.update({(label, chosen): count for label, chosen, count in result.confusion})
    commonest = [(*pair, count) for pair, count in confusion.most_common(_MOST_CONFUSIONS)]
    pairs = [pair for result in results for pair in result.true_and_predicted]
    charts = results[0].charts.model_copy(update={"true_and_predicted": pairs})
    assert results[0].model is not None
    baselines = _baselines(run, prepared, test, results[0].model)
    return EvaluateResult(test=test, confusion=commonest, charts=charts, baselines=baselines, **dict(results[0].model))


def _commit_features(run: Run, manifest: FeaturesManifest) -> None:
    """An earlier attempt's go only now, since the workers may have refused to resume it."""
    folder = run.folder / "features"
    if not run.recipe.features:
        (folder / FEATURES_MANIFEST).delete()
        folder.delete_matching(PART_NAMES)
        return
    written = {file.name for file in manifest.files}
    for file in (file for file in folder.matching(PART_NAMES) if file.name not in written):
        file.delete()
    write_record(folder / FEATURES_MANIFEST, manifest)


def _baselines(run: Run, prepared: Prepared, test: Scores | None, model: ExportedModel) -> dict[str, dict[str, float]]:
    """For the split whose scores are shown, and the one that the gate judges."""
    scores = {"test": test, "validation": run.result_of(TrainResult).validation}
    baselines = {}
    for split in {"test" if test else "validation", *([run.recipe.gate.split] if run.recipe.gate else [])}:
        if found := scores[split]:
            trivial = baseline_scores(prepared, split, run.recipe.data.text.start)
            comparable = [name for name in found if model.has_default_loss or name.rpartition("/")[2] != "loss"]
            baselines[split] = {name: trivial[name] for name in comparable if name in trivial}
    return {split: each for split, each in baselines.items() if each}
