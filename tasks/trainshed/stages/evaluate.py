"""The evaluate stage: workers score the test set and extract its features, and the first exports the model."""

from collections import Counter

from trainshed.data.shards.prepared import Prepared
from trainshed.errors import TrainshedError
from trainshed.runs.result import FEATURES_MANIFEST, PART_NAMES, FeaturesManifest
from trainshed.runs.stage_results import EvaluateResult, PrepareResult, TrainResult
from trainshed.stages.context import StageContext
from trainshed.store import Location
from trainshed.store.records import write_record

_MOST_CONFUSIONS = 5000


def evaluate(context: StageContext) -> EvaluateResult:
    run = context.run
    step = run.result_of(TrainResult).model_step
    features = run.folder / "features"
    (features / FEATURES_MANIFEST).delete()
    features.delete_matching(PART_NAMES)
    run.test_totals.delete()
    results = context.run_workers("evaluate", step, lambda: step, run.trained_by())
    run.test_totals.delete()
    manifest = Prepared.open(Location(run.result_of(PrepareResult).prepared)).manifest
    test = results[0].test
    if split := manifest.splits.get("test"):
        # Start tokens are not scored.
        expected = split.tokens - split.rows * bool(run.recipe.data.text.start) if split.tokens else split.rows
        if (scored := test["samples"] if test else 0) != expected:
            raise TrainshedError(f"The workers scored {scored} of the {expected} test samples.")
    if run.recipe.features:
        context.lease.check()
        files = [file for result in results for file in result.files]
        write_record(features / FEATURES_MANIFEST, FeaturesManifest(step=step, files=files))
    confusion: Counter[tuple[int, int]] = Counter()
    for result in results:
        confusion.update({(label, chosen): count for label, chosen, count in result.confusion})
    commonest = [(*pair, count) for pair, count in confusion.most_common(_MOST_CONFUSIONS)]
    pairs = [pair for result in results for pair in result.true_and_predicted]
    charts = results[0].charts.model_copy(update={"true_and_predicted": pairs})
    assert results[0].model is not None
    return EvaluateResult(test=test, confusion=commonest, charts=charts, **dict(results[0].model))
