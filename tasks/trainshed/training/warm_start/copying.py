"""Copies an earlier model's weights into the layers that they fit."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras.layers import Layer

from trainshed.config.code_refs import builder_of
from trainshed.config.recipe import Recipe
from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError
from trainshed.training.inspection import own_weights, refresh_caches
from trainshed.training.interfaces import Variable
from trainshed.training.parts.wiring import Wiring
from trainshed.training.warm_start.axes import Axis, changed_axes, ensemble_axes, fitted
from trainshed.training.warm_start.loading import load_network
from trainshed.training.warm_start.matching import matched_layers

log = logging.getLogger(__name__)


def start_from(model: keras.Model, wiring: Wiring, recipe: Recipe, prepared: Prepared, file: Path | None) -> int:
    if file is None:
        return 0
    uri, module = str(recipe.train.init_from), sys.modules.get(builder_of(recipe.model).partition(":")[0])
    network = load_network(file, uri, model, vars(module).values() if module else ())
    earlier = EarlierModel.of(recipe.train.init_from)
    axes = [*ensemble_axes(model, network), *(changed_axes(model, wiring, earlier, prepared) if earlier else ())]
    pairs = matched_layers(model, network, uri)
    fresh = ["/".join(path) for path, layer, before in pairs if not (before and _copied(before, layer, axes))]
    if len(fresh) == len(pairs):
        raise InputError(
            f"train.init_from: no layer of {uri} has the name and shapes of one in this model. Check both."
        )
    refresh_caches(model)
    log.info(
        "Starting from the weights of %s%s", uri, f"; these layers start afresh: {', '.join(fresh)}" if fresh else ""
    )
    return 0


def _stored(layer: Layer) -> list[Variable]:
    """A saved layer has merged its LoRA adapters into its kernel, and loads them as zeros, which could never learn."""
    return [weight for weight in own_weights(layer) if not weight.name.startswith("lora_")]


def _copied(earlier: Layer, layer: Layer, axes: Sequence[Axis]) -> bool:
    before, weights = _stored(earlier), _stored(layer)
    # Keras lists the trainable ones first, and the layer may have been frozen since.
    by_name = {weight.name: weight for weight in before}
    if len(by_name) == len(weights) and by_name.keys() == {weight.name for weight in weights}:
        before = [by_name[weight.name] for weight in weights]
    if len(before) != len(weights):
        return False
    values = [
        fitted(np.asarray(old.numpy()), np.asarray(new.numpy()), layer, axes)
        for old, new in zip(before, weights, strict=True)
    ]
    if any(value is None for value in values):
        return False
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)
    return True
