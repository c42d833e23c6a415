"""The door for recipes that earlier releases stored, in `run.yaml` and `serving.json`."""

from typing import Any

from trainshed.config.metric_names import guessed_mode

_LABEL_TYPES = {"classification": "class", "regression": "number"}


def with_current_recipe(record: Any) -> Any:
    """Rewrites the recipe in a record of format 1 as one that means the same today."""
    if not isinstance(record, dict) or record.get("format") != 1 or not isinstance(record.get("recipe"), dict):
        return record
    recipe = dict(record["recipe"])
    if "data" in recipe:
        recipe["data"] = _data(dict(recipe["data"]))
    if metrics := recipe.get("train", {}).get("metrics"):
        recipe["train"] = recipe["train"] | {"metrics": list(map(_with_mode, metrics))}
    if not (recipe.get("model", {}).get("builder") or recipe.get("train", {}).get("script")):
        recipe["model"] = recipe.get("model", {}) | {"version": 1}
    return record | {"format": 2, "recipe": recipe}


def _data(data: dict[str, Any]) -> dict[str, Any]:
    if (kind := _LABEL_TYPES.get(data.pop("task", ""))) and data.get("label"):
        data["label"] = {data["label"]: kind}
    # Nothing was held out unasked.
    data["holdout"] = data.get("holdout") or 0
    columns = dict(data.get("table", {}).get("columns", {}))
    if data.get("label") and (identifier := columns.pop("id", None)):
        data |= {"id": data.get("id") or identifier, "table": data["table"] | {"columns": columns}}
    return data


def _with_mode(metric: dict[str, Any]) -> dict[str, Any]:
    _, is_own, name = metric["name"].rpartition(":")
    return metric | {"mode": metric.get("mode") or guessed_mode(name)} if is_own else metric
