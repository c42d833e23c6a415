"""The evaluate stage: workers score the test set and extract its features, and the first exports the model."""

from collections import Counter
from typing import Any

from trainshed.data.prepared import Prepared
from trainshed.errors import TrainshedError
from trainshed.manifest import write_record
from trainshed.result import FEATURES_MANIFEST, PART_NAMES, FeaturesManifest
from trainshed.scores import means_of
from trainshed.stages.context import StageContext
from trainshed.store import Location

_MOST_CONFUSIONS = 5000


def evaluate(context: StageContext) -> dict[str, Any]:
    run = context.run
    step = run.details("train")["model_step"]
    features = run.folder / "features"
    (features / FEATURES_MANIFEST).delete()
    features.delete_matching(PART_NAMES)
    results = context.run_workers("evaluate", step, lambda: step, run.trained_by())
    manifest = Prepared.open(Location(run.details("prepare")["prepared"])).manifest
    test = None
    if split := manifest.splits.get("test"):
        sums: Counter[str] = Counter()
        for result in results:
            sums.update(result["sums"])
        test = means_of(sums, manifest.is_text)
        starts = split.rows if run.recipe.data.text.start else 0
        expected = split.tokens - starts if manifest.is_text else split.rows
        if test["samples"] != expected:
            raise TrainshedError(f"The workers scored {test['samples']} of the {expected} test samples.")
    if run.recipe.features:
        context.lease.check()
        files = [file for result in results for file in result["features"]]
        write_record(features / FEATURES_MANIFEST, FeaturesManifest(step=step, files=files))
    confusion: Counter[tuple[int, int]] = Counter()
    for result in results:
        confusion.update({(label, chosen): count for label, chosen, count in result["confusion"]})
    return {
        "test": test,
        "confusion": [[*pair, count] for pair, count in confusion.most_common(_MOST_CONFUSIONS)],
    } | {key: results[0][key] for key in ("weights_sha256", "model_files", "sampled_text", "gives_probabilities")}
