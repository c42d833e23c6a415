"""Names the layers within a block of keras-hub's GPT-2 and Llama, which it keeps to itself."""

from typing import Any, NamedTuple

import keras

from trainshed.training.pretrained.generator import is_gpt2


class Block(NamedTuple):
    """A block's layers. Only Llama has a `gate` and a `rotation`."""

    first_norm: Any
    query: Any
    key: Any
    value: Any
    output: Any
    second_norm: Any
    up: Any
    down: Any
    gate: Any = None
    rotation: Any = None


def blocks_of(backbone: keras.Model) -> list[Block]:
    def named(block: Any) -> Block:
        attention, dense = (
            block._self_attention_layer,
            (block._feedforward_intermediate_dense, block._feedforward_output_dense),
        )
        heads = attention._query_dense, attention._key_dense, attention._value_dense, attention._output_dense
        if is_gpt2(backbone):
            return Block(block._self_attention_layer_norm, *heads, block._feedforward_layer_norm, *dense)
        extra = block._feedforward_gate_dense, attention.rotary_embedding_layer
        return Block(block._self_attention_layernorm, *heads, block._feedforward_layernorm, *dense, *extra)

    return list(map(named, backbone.transformer_layers))
