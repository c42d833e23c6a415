"""The one door for prepared data of format 1, whose manifest has no schema and shows its kind by its columns."""

from typing import Any

from trainshed.data.shards.schema import IMAGE, LABEL, TOKENS, Field, Schema, image_schema, text_schema
from trainshed.spec import Column


def from_v1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns the manifest with a schema, and its splits' counts by column."""
    splits = {
        name: {
            "shards": split["shards"],
            "class_counts": {LABEL: counts} if (counts := split.get("class_counts")) else {},
            "unknown": {} if (unknown := split.get("unknown_tokens")) is None else {TOKENS: unknown},
        }
        for name, split in manifest["splits"].items()
    }
    return manifest | {"schema": _schema(manifest), "splits": splits}


def _schema(manifest: dict[str, Any]) -> Schema:
    columns, classes = manifest["columns"], manifest["num_classes"]
    names = tuple(manifest["class_names"]) if manifest.get("class_names") else None
    if TOKENS in columns:
        return text_schema(classes, None)
    if IMAGE in columns:
        image = Column(tuple(columns[IMAGE]["shape"]), columns[IMAGE]["dtype"])
        return image_schema(image, manifest.get("color"), classes, names)
    label = Column((), "int32", "class", classes, names) if names else Column((), "float32", "number", 1)
    return Schema(
        source="table",
        inputs=tuple(_input(f"input{number}", field) for number, field in enumerate(manifest["fields"])),
        labels=(Field(name=LABEL, key=LABEL, column=label),),
        model_takes="packed",
    )


def _input(key: str, field: dict[str, Any]) -> Field:
    if (values := field.get("categories")) is None:
        return Field(name=field["name"], key=key, column=Column((field["width"],), "float32", "unscaled"))
    column = Column((), "int32", "one_hot", len(values) + 2)
    return Field(name=field["name"], key=key, column=column, fitted={"values": values}, unknown=1)
