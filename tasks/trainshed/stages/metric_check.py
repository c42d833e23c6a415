"""Refuses metrics that a run will not have, before its training is paid for."""

from trainshed.config.metric_names import METRIC_NAMES, RANKING
from trainshed.config.overrides import trial_recipes
from trainshed.config.recipe import Metric, Recipe
from trainshed.config.settings import suggestion
from trainshed.data.shards.prepared import Manifest
from trainshed.errors import InputError
from trainshed.runs.metrics_log import NOT_SCORES


def check_metrics(recipe: Recipe, manifest: Manifest | None = None) -> None:
    """Checks the names in `train.metrics`, and those that the gate, a sweep and early stopping go by.

    Without the manifest of the prepared data, it allows the scores of any kind of label.
    """
    if recipe.model.builder == "caffe":
        return
    for trained in [trial for _, trial in trial_recipes(recipe)] or [recipe]:
        names = _listed_names(trained.train.metrics) | _default_names(trained, manifest)
        judged = {"gate.metric": recipe.gate, "sweep.metric": recipe.sweep}
        wanted = {key: judge.metric for key, judge in judged.items() if judge} | {
            "train.monitor": trained.train.monitor
        }
        for key, name in wanted.items():
            if name not in names:
                advice = "Add it to train.metrics." if name in METRIC_NAMES - {"accuracy"} else suggestion(name, names)
                raise InputError(f"{key}: the run will have no score '{name}'. {advice}")
        if manifest:
            _check_classes(trained, manifest)


def _listed_names(metrics: tuple[Metric, ...]) -> set[str]:
    listed: dict[str, Metric] = {}
    for metric in metrics:
        name = metric.result_name
        if not metric.is_own and metric.name not in METRIC_NAMES:
            advice = suggestion(metric.name, METRIC_NAMES)
            raise InputError(f"train.metrics: there is no metric '{metric.name}'. {advice} Or write module:name.")
        if listed.setdefault(name, metric) != metric or name in (*NOT_SCORES, "loss"):
            raise InputError(
                f"train.metrics: the name '{name}' is taken. Rename the function or, for one of Keras's classes, "
                "give it args: {name: NAME}."
            )
    return listed.keys() - {"accuracy"}


def _default_names(recipe: Recipe, manifest: Manifest | None) -> set[str]:
    text, classes, numbers = {"perplexity"}, {"accuracy"}, set() if recipe.train.metrics else {"mae"}
    if manifest is None:
        return {"loss"} | text | classes | (numbers if recipe.data.label else set())
    if manifest.is_text:
        return {"loss"} | text
    return {"loss"} | (numbers if manifest.columns["label"].dtype == "float32" else classes)


def _check_classes(recipe: Recipe, manifest: Manifest) -> None:
    ranked = [metric.name for metric in recipe.train.metrics if metric.name in RANKING]
    for name, split in manifest.splits.items():
        if ranked and name != "train" and len(split.class_counts or ()) == 1:
            raise InputError(
                f"train.metrics '{ranked[0]}' needs two classes, and the {name} data has only one. "
                "Give it records of the others, or remove the metric."
            )
