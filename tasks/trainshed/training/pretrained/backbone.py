"""Loads a pretrained model's folder as a keras-hub backbone, and sets which of its weights learn."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from trainshed.config.pretrained import PretrainedOptions
from trainshed.data.pretrained.description import CONFIG, WEIGHTS, Described, GeneratorModel, ImageModel
from trainshed.errors import InputError

# keras-hub wants the names of a model that was saved with a head. One saved without has no such prefix.
_PREFIXED = ("distilbert", "roberta", "vit")
_TOKEN_TYPES = "embeddings.token_type_embeddings.weight"


def load_backbone(folder: Path, model: Described, options: PretrainedOptions) -> keras.Model:
    try:
        with tempfile.TemporaryDirectory(prefix="trainshed-encoder-") as scratch:
            if isinstance(model, GeneratorModel):
                preset = _with_whole_config(folder, model, Path(scratch))
            else:
                preset = _as_keras_hub_reads_it(folder, model, Path(scratch)) if options.pretrained else folder
            backbone = keras_hub.models.Backbone.from_preset(
                str(preset), load_weights=options.pretrained, **_arguments(model, options)
            )
    except (SafetensorError, LookupError, ValueError) as error:
        raise InputError(
            f"The encoder {options.source} cannot be loaded as a {model.family} model ({str(error)[:300]}). "
            f"Check that its {WEIGHTS} is whole and belongs to its {CONFIG}."
        ) from None
    _tune(backbone, model, options)
    return backbone


def _arguments(model: Described, options: PretrainedOptions) -> dict[str, Any]:
    """What keras-hub does not take from the configuration."""
    config = model.config
    if isinstance(model, GeneratorModel):
        return {"layer_norm_epsilon": config["rms_norm_eps"]} if model.family == "llama" else {}
    if isinstance(model, ImageModel):
        return {"layer_norm_epsilon": config.get("layer_norm_eps", 1e-12)} if model.family == "vit" else {}
    segments = {"num_segments": config.get("type_vocab_size", 2)} if model.family == "bert" else {}
    # Keras would drop values even in a layer that does not learn.
    dropout = 0.0 if options.tune == "frozen" else config.get("hidden_dropout_prob", config.get("dropout", 0.1))
    return segments | {"dropout": dropout}


def _with_whole_config(folder: Path, model: GeneratorModel, scratch: Path) -> Path:
    for file in folder.glob("*.safetensors*"):
        (scratch / file.name).symlink_to(file.resolve())
    (scratch / CONFIG).write_text(json.dumps(model.config))
    return scratch


def _as_keras_hub_reads_it(folder: Path, model: Described, scratch: Path) -> Path:
    """Returns the folder itself, or a copy in `scratch` with its weights in the form that keras-hub expects."""
    with safe_open(folder / WEIGHTS, framework="np") as file:
        names = list(file.keys())
    lacks_prefix = model.family in _PREFIXED and not any(name.startswith(f"{model.family}.") for name in names)
    lacks_pooler = model.family == "bert" and not any("pooler.dense" in name for name in names)
    if not (lacks_prefix or lacks_pooler or model.family == "roberta"):
        return folder
    prefix = f"{model.family}." * lacks_prefix
    weights = {prefix + name: array for name, array in load_file(folder / WEIGHTS).items()}
    if lacks_pooler:
        # Nothing here uses it.
        width = model.config["hidden_size"]
        weights["pooler.dense.weight"] = np.zeros((width, width), np.float32)
        weights["pooler.dense.bias"] = np.zeros(width, np.float32)
    if model.family == "roberta":
        # keras-hub leaves out this vector, which RoBERTa adds to every position.
        positions = "roberta.embeddings.position_embeddings.weight"
        weights[positions] = weights[positions].astype(np.float32) + weights[f"roberta.{_TOKEN_TYPES}"][0]
    save_file(weights, scratch / WEIGHTS)
    shutil.copy(folder / CONFIG, scratch)
    return scratch


def _tune(backbone: keras.Model, model: Described, options: PretrainedOptions) -> None:
    if options.tune == "frozen":
        backbone.trainable = False
    elif options.tune == "lora" and isinstance(model, GeneratorModel):
        backbone.enable_lora(options.rank, ["query", "key", "value"])
    elif options.tune == "lora":
        # By default it adapts attention's queries and values, and a ResNet has none.
        convolutions = [layer.name for layer in backbone.layers if isinstance(layer, keras.layers.Conv2D)]
        backbone.enable_lora(options.rank, convolutions if model.family == "resnet" else None)
    elif model.family == "bert":
        backbone.pooled_dense.trainable = False
    elif options.pretrained:
        # Under a batch's own statistics, the later layers would get other inputs than those that they learnt from.
        for layer in (layer for layer in backbone.layers if isinstance(layer, keras.layers.BatchNormalization)):
            layer.trainable = False
