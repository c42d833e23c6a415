"""The door for prepared data and schemas that earlier releases stored. Nothing past it knows of their formats."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Document = dict[str, Any]


def current_manifest(manifest: Any) -> Any:
    """Gives a manifest of format 1 its schema, and its splits' counts by column."""
    if not isinstance(manifest, dict) or manifest.keys() & {"schema", "data_schema"}:
        return manifest
    try:
        splits = {
            name: {
                "shards": split["shards"],
                "class_counts": {"label": counts} if (counts := split.get("class_counts")) else {},
                "unknown": {} if (unknown := split.get("unknown_tokens")) is None else {"tokens": unknown},
            }
            for name, split in manifest["splits"].items()
        }
        return manifest | {"schema": _first_schema(manifest), "splits": splits}
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it describes no data: {error}") from None


def _field(name: str, key: str, shape: Any, dtype: str, kind: str, size: int | None = None, **more: Any) -> Document:
    column = {"shape": shape, "dtype": dtype, "type": kind, "size": size, "names": more.pop("names", None)}
    return {"name": name, "key": key, "column": column, **more}


def _first_schema(manifest: Document) -> Document:
    """Returns a schema of format 2 for data of format 1, which shows its kind by its columns."""
    columns, classes, names = manifest["columns"], manifest["num_classes"], manifest.get("class_names") or None
    if "tokens" in columns:
        about = f"a vocabulary of {classes:,}"
        words = _field("tokens", "tokens", [None], "int32", "words", classes, file="vocab.txt", about=about)
        label = _field("label", "label", [None], "int32", "next_word", classes)
        return {"source": "text", "inputs": [words], "labels": [label], "sampling": "token_stream"}
    label = _field("label", "label", [], "int32", "class", classes, names=names)
    if image := columns.get("image"):
        color = manifest.get("color")
        about = f"{'x'.join(map(str, image['shape']))} pixels, {color}"
        pixels = _field("image", "image", image["shape"], image["dtype"], "image", fitted={"color": color}, about=about)
        return {"source": "images", "inputs": [pixels], "labels": [label | {"about": f"{classes:,} classes"}]}
    inputs = [
        _field(each["name"], f"input{number}", [each["width"]], "float32", "unscaled")
        if (values := each.get("categories")) is None
        else _field(each["name"], f"input{number}", [], "int32", "one_hot", len(values) + 2, unknown=1)
        | {"fitted": {"values": values}}
        for number, each in enumerate(manifest["fields"])
    ]
    label = label if names else _field("label", "label", [], "float32", "number", 1)
    return {"source": "table", "inputs": inputs, "labels": [label], "model_takes": "packed"}


def current_schema(schema: Any) -> Any:
    """Moves the spellings of a schema of format 2, which states no format, into its fields."""
    if not isinstance(schema, dict) or "format" in schema or not isinstance(schema.get("inputs"), list):
        return schema

    def with_spelling(field: Document) -> Document:
        shown = schema.get("spellings", {}).get(field["name"])
        # Only the CSV reader cleaned cells then.
        spelling = {"cleaning": "none", "decimal" if shown in ("point", "comma") else "dates": shown}
        return field | {"spelling": spelling, "input": field["name"].replace("/", "_")}

    fields = {key: list(map(with_spelling, schema[key])) for key in ("inputs", "labels")}
    return {"model_takes": "tensor"} | schema | fields | {"format": 3}


def first_scalings(widths: Mapping[str, int], mean: NDArray[Any], std: NDArray[Any]) -> dict[str, Document]:
    """Splits by column the means and deviations that a table of format 1 keeps in two files."""
    cuts = np.cumsum(list(widths.values()))[:-1]
    pieces = zip(widths, np.split(mean, cuts), np.split(std, cuts), strict=True)
    return {key: {"mean": means.tolist(), "std": deviations.tolist()} for key, means, deviations in pieces}
