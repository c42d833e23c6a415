"""Settles the options that a pretrained encoder decides for its column."""

from collections.abc import Mapping
from typing import Any

from trainshed.config.pretrained import pretrained_columns
from trainshed.config.recipe import Recipe
from trainshed.data.pretrained.description import GeneratorModel, ImageModel, TextModel, describe
from trainshed.errors import InputError
from trainshed.store import Location

# The special tokens at both ends, and one between them.
_FEWEST_TOKENS = 3


def pretrained_options(recipe: Recipe, folders: Mapping[str, Location]) -> dict[str, dict[str, Any]]:
    """Returns, by column, its encoder's folder and the size and colours that it takes. Refuses a mismatch."""
    found = {}
    for name, options in pretrained_columns(recipe.data).items():
        is_label = name in recipe.data.labels
        origin = f"data.{'label' if is_label else 'inputs'}.{name}: {options.source}"
        model = describe(folders[name], origin)
        if isinstance(model, GeneratorModel) != is_label:
            remedy = (
                "cannot write text. Name a gpt2 or llama model"
                if is_label
                else "is no encoder. Name one, such as a bert"
            )
            raise InputError(f"{origin} is a {model.family} model, which {remedy}.")
        if isinstance(model, GeneratorModel):
            found[name] = {"from": folders[name].uri}
            continue
        typed = recipe.data.declared_inputs[name]
        if isinstance(model, TextModel) != (typed.type == "text"):
            raise InputError(f"{origin} is a {model.family} model, which takes no {typed.type}. Name one that does.")
        found[name] = {"encoder": folders[name].uri}
        if isinstance(model, ImageModel):
            found[name] |= _image_options(recipe, typed.options, model)
        elif not _FEWEST_TOKENS <= (typed.options.get("max_length") or _FEWEST_TOKENS) <= model.most_tokens:
            raise InputError(f"{origin} takes {_FEWEST_TOKENS} to {model.most_tokens} tokens. Change max_length.")
    return found


def _image_options(recipe: Recipe, given: Mapping[str, Any], model: ImageModel) -> dict[str, Any]:
    # Left to `auto`, images that are all grey would keep one channel.
    color = "grey" if "grey" in (given.get("color"), recipe.transform.color) else "rgb"
    return {"size": given.get("size") or list(recipe.transform.resize or model.size), "color": color}
