"""The recipe's typed columns for a data layer that reads a column for each top."""

from collections.abc import Sequence
from math import prod
from typing import Any

from trainshed.caffe.graph.data_tops import Top, Transform
from trainshed.caffe.graph.wiring import Wiring


def _typed(top: Top, wirings: Sequence[Wiring], resize: bool) -> dict[str, Any]:
    if top.pixels:
        return {"type": "blob_image", "shape": top.stored, "pixels": top.pixels, "resize": resize}
    blobs = [(net, blob) for net in wirings for each, blob in zip(net.tops, net.inputs, strict=True) if each == top]
    limits = [limit for net, blob in blobs for limit in net.index_limits(blob)]
    typed: dict[str, Any] = {"type": "blob", "shape": top.stored}
    if limits and top.transform == Transform():
        skipped = {value for _, value in limits if value is not None}
        typed |= {"below": min(count for count, _ in limits), "skipped": sorted(skipped)}
    return typed


def typed_columns(train: Wiring, test: Wiring, resize: bool) -> dict[str, Any]:
    """Returns `data.inputs` and `data.label`."""
    own = {top.column: top for top in train.tops}
    if len(own) < len(train.tops):
        raise train.data.layer.error("reads one column for two tops. Copy the column, or use a Split layer.", "top")
    for top in test.tops:
        if not (known := own.get(top.column)) or (known.stored, known.pixels) != (top.stored, top.pixels):
            raise test.data.layer.error(f"reads '{top.column}' otherwise than in training. Make the layers agree.")
    # What either net predicts from is an input.
    inputs = {top.column for net in (train, test) for top in net.tops if not top.is_label}
    labels = [top for top in train.tops if top.column not in inputs]
    if not labels or any(top.pixels for top in labels):
        text = "needs a label of numbers, and no image as one. Give targets as a FLOAT_ARRAY, or Silence a label."
        raise train.data.layer.error(text, "top")
    typed = {column: _typed(top, (train, test), resize) for column, top in own.items()}
    # The first label is the one that is reported, so those that a loss reads come first.
    silenced = {name for node in train.nodes if node.layer.type == "Silence" for name in node.layer.fields.bottom}
    labels.sort(key=lambda top: top.name in silenced)
    if len(labels) == 1 and prod(labels[0].stored) == 1 and "below" in typed[labels[0].column]:
        typed[labels[0].column]["is_class"] = True
    return {
        "inputs": {column: each for column, each in typed.items() if column in inputs},
        "label": {top.column: typed[top.column] for top in labels},
    }
