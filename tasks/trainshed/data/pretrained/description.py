"""Reads what a pretrained model's folder says about it, and refuses one that would not be built as it was trained."""

import json
import re
from dataclasses import dataclass
from typing import Any

from trainshed.errors import InputError
from trainshed.store import Location

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
_PREPROCESSOR, _POOLING = "preprocessor_config.json", "1_Pooling/config.json"
SMALL_FILES = (CONFIG, TOKENIZER, _PREPROCESSOR, _POOLING)
"""With the weights, all that is read of a model. None of it is code."""

SHARDS, TOKENIZER_CONFIG, CHAT_TEMPLATE = "model.safetensors.index.json", "tokenizer_config.json", "chat_template.jinja"
GENERATION_CONFIG = "generation_config.json"
GENERATOR_FILES = (TOKENIZER_CONFIG, CHAT_TEMPLATE, GENERATION_CONFIG, "special_tokens_map.json")
"""What is read of a generator besides. Its template is rendered in a sandbox."""

_GENERATORS: dict[str, dict[str, Any]] = {
    "gpt2": {
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "n_inner": None,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
    "llama": {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False},
}
"""By family, what keras-hub builds whatever the configuration says."""
_TEXT_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")
_RESNETS = tuple(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152))
_SUPPORTED = f"For text, use a {', '.join(_TEXT_FAMILIES)} model; for images, a vit or timm's {', '.join(_RESNETS)}."
_SUPPORTED += f" To write text, use a {' or '.join(_GENERATORS)} model."
# keras-hub builds these whatever the configuration says.
_ASSUMED = {"hidden_act": "gelu", "activation": "gelu", "position_embedding_type": "absolute", "num_channels": 3}
_POOLINGS = {"pooling_mode_cls_token": "first", "pooling_mode_mean_tokens": "mean", "pooling_mode_max_tokens": "max"}


@dataclass(frozen=True)
class TextModel:
    family: str
    config: dict[str, Any]
    most_tokens: int
    vocabulary_size: int
    pooling: str


@dataclass(frozen=True)
class ImageModel:
    family: str
    config: dict[str, Any]
    size: tuple[int, int]
    """The height and width that it was trained on."""
    scale: list[float]
    offset: list[float]
    """With `scale`, it turns each channel's pixels, from 0 to 255, into what the model was trained on."""


@dataclass(frozen=True)
class GeneratorModel:
    family: str
    config: dict[str, Any]
    """With all that keras-hub reads, where a file may leave it out."""
    most_tokens: int


Described = TextModel | ImageModel | GeneratorModel


def describe(folder: Location, origin: str) -> Described:
    """`origin` names the model in messages."""
    config = _document(folder, CONFIG, origin)
    if config is None:
        raise InputError(
            f"{origin} is no folder with a {CONFIG}. Correct the path or, for a model on the hub, write hf://NAME."
        )
    family = str(config.get("model_type") or config.get("architecture") or "unknown")
    if family not in (*_TEXT_FAMILIES, "vit", *_RESNETS, *_GENERATORS):
        raise InputError(f"{origin} is a model of the kind '{family}', which cannot be built. {_SUPPORTED}")
    assumed = _GENERATORS.get(family, _ASSUMED)
    for key in (key for key, value in assumed.items() if config.get(key, value) != value):
        raise InputError(f"{origin} has {key}: {config[key]}, and only {assumed[key]} is built. Use another model.")
    if family in (*_TEXT_FAMILIES, *_GENERATORS) and not (folder / TOKENIZER).is_file():
        raise InputError(
            f"{origin} has no {TOKENIZER}. Save the model and its fast tokenizer into a folder with transformers' "
            "save_pretrained, and name that."
        )
    try:
        if family in _GENERATORS:
            return GeneratorModel(family, config, config["n_positions"]) if family == "gpt2" else _llama(origin, config)
        if family in _TEXT_FAMILIES:
            return _text_model(folder, origin, family, config)
        return _vit(folder, origin, config) if family == "vit" else _resnet(config)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{origin}: its configuration is incomplete ({error!r}). Save the model again.") from None


def _document(folder: Location, name: str, origin: str) -> dict[str, Any] | None:
    if not (folder / name).is_file():
        return None
    try:
        return dict(json.loads((folder / name).read()))
    except (ValueError, TypeError):
        raise InputError(f"{origin}: its {name} is damaged. Save the model again.") from None


def _text_model(folder: Location, origin: str, family: str, config: dict[str, Any]) -> TextModel:
    stated = _document(folder, _POOLING, origin) or {}
    modes = [key for key, chosen in stated.items() if key.startswith("pooling_mode_") and chosen]
    if len(modes) > 1 or not set(modes) <= _POOLINGS.keys():
        raise InputError(f"{origin} pools by {' and '.join(modes)}. Use a model with one of {', '.join(_POOLINGS)}.")
    # RoBERTa counts positions from 2.
    most_tokens = config["max_position_embeddings"] - 2 * family.endswith("roberta")
    return TextModel(family, config, most_tokens, config["vocab_size"], _POOLINGS[modes[0]] if modes else "mean")


def _llama(origin: str, config: dict[str, Any]) -> GeneratorModel:
    heads, rope = config["num_attention_heads"], config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind not in ("default", "llama3"):
        raise InputError(f"{origin} scales its positions by '{kind}', and only llama3 is built. Use another model.")
    if (config.get("head_dim") or config["hidden_size"] // heads) * heads != config["hidden_size"]:
        raise InputError(f"{origin} has heads that do not add up to its hidden_size. Use another model.")
    defaults = {"tie_word_embeddings": False, "num_key_value_heads": heads, "rope_theta": 1e4, "rms_norm_eps": 1e-6}
    whole = defaults | config | {"rope_parameters": rope, "rope_scaling": rope if kind == "llama3" else None}
    return GeneratorModel("llama", whole, config["max_position_embeddings"])


def weight_files(folder: Location, origin: str) -> list[str]:
    """Returns the files that hold a generator's weights: one, or an index and its shards."""
    if (index := _document(folder, SHARDS, origin)) is None:
        return [WEIGHTS]
    names = sorted(set(map(str, index.get("weight_map", {}).values())))
    if not names or not all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in names):
        raise InputError(f"{origin}: its {SHARDS} names no safetensors files beside it. Save the model again.")
    return [SHARDS, *names]


def _normalisation(mean: list[Any], deviation: list[Any], factor: float) -> tuple[list[float], list[float]]:
    return [factor / each for each in deviation], [-m / each for m, each in zip(mean, deviation, strict=True)]


def _resnet(config: dict[str, Any]) -> ImageModel:
    trained = config["pretrained_cfg"]
    _, height, width = trained["input_size"]
    return ImageModel("resnet", config, (height, width), *_normalisation(trained["mean"], trained["std"], 1 / 255))


def _vit(folder: Location, origin: str, config: dict[str, Any]) -> ImageModel:
    stated = _document(folder, _PREPROCESSOR, origin)
    if stated is None:
        raise InputError(
            f"{origin} has no {_PREPROCESSOR}, which says how to scale pixels. Save its image processor beside it."
        )
    factor = stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
    mean, std = (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else ([0] * 3, [1] * 3)
    return ImageModel("vit", config, (config["image_size"],) * 2, *_normalisation(mean, std, factor))
