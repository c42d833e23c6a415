"""Writes text with a generator, one token at a time, from a cache of keys and values.

keras-hub's own cache has the final length from the start, is copied whole at each step, and keeps rows that have ended.
"""

from typing import NamedTuple

import keras
import tensorflow as tf

from trainshed.data.columns.prompt import PADDING
from trainshed.training.interfaces import Tensor
from trainshed.training.pretrained.blocks import Block, blocks_of
from trainshed.training.pretrained.generator import embedded, logits_of

Cache = tuple[Tensor, Tensor]
"""A block's keys and values, each [row, head, token, feature]."""


def _through(block: Block, hidden: Tensor, positions: Tensor, visible: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
    """Passes new tokens through a block. `visible` says which of the cached and the new tokens each attends to."""
    normed = block.first_norm(hidden)
    query, key, value = block.query(normed), block.key(normed), block.value(normed)
    if block.rotation is not None:
        query, key = (block.rotation(each, positions=tf.cast(positions, tf.float32)) for each in (query, key))
    keys, values = (
        tf.concat([old, tf.transpose(new, (0, 2, 1, 3))], 2) for old, new in zip(cache, (key, value), strict=True)
    )
    (rows, tokens), (heads, width), shared = tf.unstack(tf.shape(hidden)[:2]), query.shape[2:], key.shape[2]
    # The heads that share their keys go through one product, as further tokens.
    query = tf.reshape(tf.transpose(query, (0, 2, 1, 3)), (rows, shared, -1, width))
    scores = tf.cast(tf.matmul(query, keys, transpose_b=True), tf.float32) * width**-0.5
    shares = tf.nn.softmax(tf.where(tf.tile(visible[:, None], (1, 1, heads // shared, 1)), scores, -1e9))
    attended = tf.reshape(tf.matmul(tf.cast(shares, values.dtype), values), (rows, heads, tokens, width))
    hidden += block.output(tf.transpose(attended, (0, 2, 1, 3)))
    normed = block.second_norm(hidden)
    raised = block.up(normed) if block.gate is None else block.up(normed) * tf.nn.silu(block.gate(normed))
    return hidden + block.down(raised), (keys, values)


class _Writing(NamedTuple):
    """The state between two tokens. All but the last two hold only the rows that have not ended."""

    rows: Tensor
    new: Tensor
    present: Tensor
    """Which of the cached tokens are no padding."""
    caches: list[Cache]
    written: Tensor
    log_probability: Tensor


def continued(
    backbone: keras.Model, prompt: Tensor, most: Tensor, end: int, temperature: Tensor, seed: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the tokens that follow each prompt, up to `end` or its `most`, and their log-probability.

    Both the prompts and the result are filled up with -1. A temperature of 0 takes the likeliest token.
    """
    blocks, count = blocks_of(backbone), tf.shape(prompt)[0]

    def step(state: _Writing) -> list[_Writing]:
        is_new, done = state.new != PADDING, tf.shape(state.written)[1]
        present, cached = tf.concat([state.present, is_new], axis=1), tf.shape(state.present)[1]
        positions = tf.cumsum(tf.cast(present, tf.int32), axis=1)[:, cached:] - 1
        order = tf.range(tf.shape(present)[1])
        visible = present[:, None] & (order <= order[cached:, None])
        hidden, caches = embedded(backbone, tf.maximum(state.new, 0), positions), []
        for block, cache in zip(blocks, state.caches, strict=True):
            hidden, cache = _through(block, hidden, positions, visible, cache)
            caches.append(cache)
        last = tf.reduce_sum(tf.cast(is_new, tf.int32), axis=1) - 1
        logits = tf.nn.log_softmax(logits_of(backbone, tf.gather(hidden, last, batch_dims=1)))
        chosen = tf.cond(
            temperature > 0,
            lambda: tf.random.stateless_categorical(logits / temperature, 1, [seed, done], tf.int32)[:, 0],
            lambda: tf.argmax(logits, -1, tf.int32),
        )
        column = tf.tensor_scatter_nd_update(tf.fill([count], PADDING), state.rows[:, None], chosen)
        gained = tf.scatter_nd(state.rows[:, None], tf.gather(logits, chosen, batch_dims=1), [count])
        going = tf.where((chosen != end) & (done + 1 < tf.gather(most, state.rows)))[:, 0]
        kept = tf.nest.map_structure(
            lambda each: tf.gather(each, going), (state.rows, chosen[:, None], present, caches)
        )
        written = tf.concat([state.written, column[:, None]], axis=1)
        return [_Writing._make([*kept, written, state.log_probability + gained])]

    heads, width = blocks[0].key.kernel.shape[1:]
    empty = tf.zeros((count, heads, 0, width), blocks[0].key.compute_dtype)
    longest = tf.reduce_max(tf.reduce_sum(tf.cast(prompt != PADDING, tf.int32), axis=1))
    nothing, caches = tf.zeros((count, 0), tf.int32), [(empty, empty)] * len(blocks)
    start = _Writing(tf.range(count), prompt[:, :longest], nothing > 0, caches, nothing, tf.zeros([count]))
    shapes = tf.nest.map_structure(
        lambda each: tf.TensorShape([None, heads, None, width] if each is empty else [None] * each.shape.rank), start
    )
    (state,) = tf.while_loop(lambda state: tf.size(state.rows) > 0, step, [start], [shapes], parallel_iterations=1)
    return state.written, state.log_probability
