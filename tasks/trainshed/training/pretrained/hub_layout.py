"""Writes a tuned generator as transformers loads it. LoRA's adapters are merged into the weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from trainshed.data.pretrained.description import CONFIG, GENERATION_CONFIG, WEIGHTS
from trainshed.training.interfaces import Array
from trainshed.training.pretrained.blocks import blocks_of
from trainshed.training.pretrained.generator import is_gpt2


def _matrix(layer: Any, inputs: int) -> Array:
    return np.asarray(layer.kernel).reshape(inputs, -1)


def _gpt2(backbone: keras.Model) -> dict[str, Any]:
    width, norms = backbone.hidden_dim, {"ln_f": backbone.layer_norm}
    weights = {
        "wte.weight": backbone.token_embedding.embeddings,
        "wpe.weight": backbone.position_embedding.position_embeddings,
    }
    for number, block in enumerate(blocks_of(backbone)):
        norms |= {f"h.{number}.ln_1": block.first_norm, f"h.{number}.ln_2": block.second_norm}
        dense = {"attn.c_attn": [block.query, block.key, block.value], "attn.c_proj": [block.output]}
        for name, layers in (dense | {"mlp.c_fc": [block.up], "mlp.c_proj": [block.down]}).items():
            inputs = backbone.intermediate_dim if layers == [block.down] else width
            weights[f"h.{number}.{name}.weight"] = np.hstack([_matrix(each, inputs) for each in layers])
            weights[f"h.{number}.{name}.bias"] = np.hstack([np.ravel(each.bias.numpy()) for each in layers])
    for name, layer in norms.items():
        weights |= {f"{name}.weight": layer.gamma, f"{name}.bias": layer.beta}
    return {f"transformer.{name}": each for name, each in weights.items()}


def _llama(backbone: keras.Model) -> dict[str, Any]:
    table = backbone.token_embedding
    weights = {"model.embed_tokens": table.embeddings, "model.norm": backbone.layer_norm.scale}
    weights |= {} if table.tie_weights else {"lm_head": np.asarray(table.reverse_embeddings).T}
    for number, block in enumerate(blocks_of(backbone)):
        own = {"input_layernorm": block.first_norm.scale, "post_attention_layernorm": block.second_norm.scale}
        dense = {
            "self_attn.q": block.query,
            "self_attn.k": block.key,
            "self_attn.v": block.value,
            "self_attn.o": block.output,
        }
        for name, layer in (dense | {"mlp.gate": block.gate, "mlp.up": block.up, "mlp.down": block.down}).items():
            own[f"{name}_proj"] = _matrix(
                layer, backbone.intermediate_dim if layer is block.down else backbone.hidden_dim
            ).T
        weights |= {f"model.layers.{number}.{name}": each for name, each in own.items()}
    return {f"{name}.weight": each for name, each in weights.items()}


def save_for_transformers(backbone: keras.Model, files: Mapping[str, str], end: int, folder: Path) -> None:
    """`files` are the pretrained model's small ones by name, and `end` is the token that ends an answer."""
    # Imported late: it belongs to an extra, and `load` needs none.
    from safetensors.numpy import save_file

    folder.mkdir()
    config = {key: value for key, value in json.loads(files[CONFIG]).items() if key not in ("dtype", "torch_dtype")}
    # The model's own settings for sampling would give other texts than `predict` does.
    changed = {
        CONFIG: config | {"torch_dtype": "float32"},
        GENERATION_CONFIG: {"eos_token_id": end, "pad_token_id": end},
    }
    for name, text in {**files, **{name: json.dumps(each, indent=2) for name, each in changed.items()}}.items():
        (folder / name).write_text(text, encoding="utf-8")
    weights = (_gpt2 if is_gpt2(backbone) else _llama)(backbone)
    arrays = {name: np.ascontiguousarray(np.asarray(each), np.float32) for name, each in weights.items()}
    save_file(arrays, folder / WEIGHTS, {"format": "pt"})
