"""Refuses metrics that a run will not have, before its training is paid for."""

from collections.abc import Collection, Sequence

from trainshed.config.data import AUTO
from trainshed.config.metric_names import BY_CLASS, METRIC_NAMES, RANKING
from trainshed.config.metrics import Metric
from trainshed.config.overrides import trial_recipes
from trainshed.config.recipe import Recipe
from trainshed.config.settings import suggestion
from trainshed.data.labels.registry import KINDS, label_kind
from trainshed.data.plan import Kind
from trainshed.data.scores import class_weights, metrics_of, score_names
from trainshed.data.shards.prepared import Manifest
from trainshed.errors import InputError
from trainshed.runs.metrics_log import NOT_SCORES


def check_metrics(recipe: Recipe, manifest: Manifest | None = None, kind: Kind | None = None) -> None:
    """Checks the names in `train.metrics`, and those that the gate, a sweep and early stopping go by.

    Without the manifest of the prepared data, it allows the scores of any label that this `kind` of data may have.
    """
    if recipe.model.builder == "caffe" or recipe.train.script:
        return
    for trained in [trial for _, trial in trial_recipes(recipe)] or [recipe]:
        _check_labels(trained)
        possible = _possible_names(trained, kind)
        names = score_names(trained, manifest) if manifest else possible
        judged = {"gate.metric": recipe.gate, "sweep.metric": recipe.sweep}
        wanted = {key: judge.metric for key, judge in judged.items() if judge} | {
            "train.monitor": trained.train.monitor
        }
        for key, name in wanted.items():
            if name not in names:
                can_add = name in METRIC_NAMES - {"accuracy"} and len(recipe.data.labels) < 2
                advice = "Add it to train.metrics." if can_add else suggestion(name, names)
                raise InputError(f"{key}: the run will have no score '{name}'. {advice}")
            if manifest and key != "gate.metric" and name in label_kind(manifest.data_schema.label).sampled:
                raise InputError(f"{key}: '{name}' is computed only once training has ended. Go by the loss.")
            metric, has_mode = trained.train.metric_of(name), key == "gate.metric" and recipe.gate and recipe.gate.mode
            if metric and metric.is_own and not (metric.mode or has_mode):
                raise InputError(
                    f"{key}: nothing says whether '{name}' is better low or high. "
                    f'Write it in train.metrics as {{name: "{metric.name}", mode: min}}, or with max.'
                )
        if manifest:
            _check_classes(trained, manifest)


def _check_labels(recipe: Recipe) -> None:
    train, labels = recipe.train, list(recipe.data.labels) or ["label"]
    by_key: dict[str, Collection[str]] = {
        "train.metrics": [metric.label for metric in train.metrics if metric.label],
        "train.loss": train.loss if isinstance(train.loss, dict) else (),
        "train.class_weight": train.class_weights_by_label or (),
    }
    for key, names in by_key.items():
        if unknown := [name for name in names if name not in labels]:
            raise InputError(f"{key}: there is no label '{unknown[0]}'. {suggestion(unknown[0], labels)}")


def _listed_names(metrics: Sequence[Metric]) -> set[str]:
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


def _possible_names(recipe: Recipe, kind: Kind | None) -> set[str]:
    labels, names = list(recipe.data.labels) or ["label"], {"loss"}
    for label in labels:
        own = _listed_names([metric for metric in recipe.train.metrics if metric.label in (None, label)])
        # Which of the defaults a label has depends on its type, which only prepare may find.
        defaults = set() if kind == "text" else {"mae", "rmse", "auc", "pr_auc", "f1"}
        always = {"perplexity"} if kind == "text" else {"accuracy"} if kind else {"accuracy", "perplexity"}
        always |= set(stated.offered if (stated := KINDS.get(recipe.data.labels.get(label, AUTO).type)) else ())
        always |= set(BY_CLASS if recipe.evaluate.threshold is not None else ())
        names |= {f"{label}/{name}" if len(labels) > 1 else name for name in (own or defaults) | always | {"loss"}}
    return names


def _check_classes(recipe: Recipe, manifest: Manifest) -> None:
    labels = manifest.data_schema.labels
    weighted = [class_weights(recipe.train, manifest, label) is not None for label in labels]
    if recipe.train.class_weight and not any(weighted):
        raise InputError("train.class_weight needs a label that is a class. Remove it, or weigh rows with data.weight.")
    for label in labels:
        ranked = [metric.name for metric in metrics_of(recipe, manifest, label) if metric.name in RANKING]
        for name, split in manifest.splits.items():
            if ranked and name != "train" and len(split.class_counts.get(label.key, ())) == 1:
                raise InputError(
                    f"train.metrics '{ranked[0]}' needs two classes, and the {name} data has only one. "
                    "Give it records of the others, or remove the metric."
                )
