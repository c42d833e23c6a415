"""Shows a recipe's encoder columns to the code that prepares data, which knows nothing of hubs or tuning."""

from collections.abc import Mapping
from typing import Any

from trainshed.config.pretrained import pretrained_columns, without_tuning
from trainshed.config.recipe import Recipe
from trainshed.data.pretrained.description import ImageModel, TextModel, describe
from trainshed.data.shards.prepared import Manifest
from trainshed.errors import InputError
from trainshed.store import Location

# The special tokens at both ends, and one between them.
_FEWEST_TOKENS = 3


def as_fingerprinted(recipe: Recipe, places: Mapping[str, str]) -> Recipe:
    """`places` has each column's encoder, relative to the store."""
    changes = {name: {"encoder": place} for name, place in places.items()}
    return recipe.model_copy(update={"data": without_tuning(recipe.data, changes)})


def as_prepared(recipe: Recipe, folders: Mapping[str, Location]) -> Recipe:
    """Points each column to its encoder's folder, and fills in what the encoder decides. Refuses a mismatch."""
    changes = {}
    for name, options in pretrained_columns(recipe.data).items():
        origin, typed = f"data.inputs.{name}: {options.source}", recipe.data.declared_inputs[name]
        model = describe(folders[name], origin)
        if isinstance(model, TextModel) != (typed.type == "text"):
            raise InputError(f"{origin} is a {model.family} model, which takes no {typed.type}. Name one that does.")
        changes[name] = {"encoder": folders[name].uri}
        if isinstance(model, ImageModel):
            changes[name] |= _image_options(recipe, typed.options, model)
        elif not _FEWEST_TOKENS <= (typed.options.get("max_length") or _FEWEST_TOKENS) <= model.most_tokens:
            raise InputError(f"{origin} takes {_FEWEST_TOKENS} to {model.most_tokens} tokens. Change max_length.")
    return recipe.model_copy(update={"data": without_tuning(recipe.data, changes)})


def _image_options(recipe: Recipe, given: Mapping[str, Any], model: ImageModel) -> dict[str, Any]:
    # Left to `auto`, an LMDB's pixels would stay in Caffe's order, blue first.
    color = "grey" if "grey" in (given.get("color"), recipe.transform.color) else "rgb"
    return {"size": given.get("size") or list(recipe.transform.resize or model.size), "color": color}


def with_sources(manifest: Manifest, recipe: Recipe) -> Manifest:
    """The schema is published, so it names each encoder as the recipe does, and not by its copy in the store."""
    columns, schema = pretrained_columns(recipe.data), manifest.data_schema
    inputs = tuple(
        each.model_copy(update={"declared": each.declared | {"encoder": columns[each.name].source}})
        if each.name in columns and each.declared
        else each
        for each in schema.inputs
    )
    return manifest.model_copy(update={"data_schema": schema.model_copy(update={"inputs": inputs})})
