"""Describes prepared data in the log."""

import logging
import textwrap
from collections.abc import Mapping
from typing import Any

from trainshed.config.yaml_io import dump_yaml
from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.prepared import Manifest, Split
from trainshed.data.shards.schema import Schema

# Some words of any text are new.
_USUAL_UNSEEN_WORDS = 0.2


def summary(manifest: Manifest) -> str:
    schema = manifest.data_schema
    sizes = ", ".join(f"{split.tokens or split.rows:,} {name}" for name, split in manifest.splits.items())
    if schema.sampling == "token_stream":
        return f"{sizes} tokens, with {schema.inputs[0].about}"
    only = schema.inputs[0]
    inputs = f"{len(schema.inputs)} inputs" if len(schema.inputs) > 1 else f"{only.name} ({only.about})"
    goals = " and ".join(f"{label.name} ({label_kind(label).goal(label)})" for label in schema.labels)
    return f"{sizes} rows of {inputs}, to predict {goals}"


def inferred_inputs(schema: Schema) -> str | None:
    """Returns YAML that can be pasted into the recipe's `data`."""
    if not schema.inferred:
        return None
    types = {each.name: each.declared if len(each.declared) > 1 else each.declared["type"] for each in schema.inputs}
    notes = [f"# Left out: {name!r} is {reason}" for name, reason in schema.left_out.items()]
    listing = textwrap.indent("\n".join([dump_yaml({"inputs": types}).rstrip(), *notes]), "  ")
    return f"The inputs' types were inferred. To change one, put this under the recipe's data:\n{listing}"


def unseen_shares(schema: Schema, split: Split) -> dict[str, float]:
    """Returns, by input, the share of its values that are not in its vocabulary."""
    shares = split.unknown_shares
    return {each.name: shares[each.key] for each in schema.inputs if each.key in shares}


def unseen_in(schema: Schema, batch: Mapping[str, Any]) -> dict[str, float]:
    """Returns those shares for rows in memory."""
    indexed = ((each, batch[each.key]) for each in schema.inputs if each.unknown is not None)
    return {e.name: int((found == e.unknown).sum()) / int((found > 0).sum() or 1) for e, found in indexed}


def log_unseen(schema: Schema, unseen: Mapping[str, float], log: logging.Logger) -> None:
    for each in (each for each in schema.inputs if unseen.get(each.name)):
        usual = each.type in ("text", "words") and unseen[each.name] < _USUAL_UNSEEN_WORDS
        message = f"{unseen[each.name]:.1%} of the values of '{each.name}' were unseen or too rare in training."
        log.log(logging.INFO if usual else logging.WARNING, "%s", message)
