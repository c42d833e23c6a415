"""Random permutations that are computed for each element, so that no table the size of the data exists.

Stored runs depend on these exact values, which is why NumPy's generators, free to change, are not used.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDS = 6


def mix(*numbers: ArrayLike) -> NDArray[np.uint64]:
    """Hashes integers, element by element, with SplitMix64's finaliser."""
    state = np.zeros(1, np.uint64)
    for number in numbers:
        state = state + np.asarray(number).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def uniform(*numbers: ArrayLike) -> NDArray[np.float32]:
    return (mix(*numbers) >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def permute(index: ArrayLike, size: ArrayLike, key: ArrayLike) -> NDArray[np.int64]:
    """Returns where `index` goes in the permutation of range(size) that `key` picks. All three may be arrays."""
    values, sizes, keys = (np.array(part, np.uint64, ndmin=1) for part in np.broadcast_arrays(index, size, key))
    # A Feistel network permutes a square of at least `size` cells; a value that lands outside goes round again.
    sides = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    outside = np.ones(values.shape, bool)
    while outside.any():
        side, round_key = sides[outside], keys[outside]
        left, right = np.divmod(values[outside], side)
        for number in range(_ROUNDS):
            left, right = right, (left + mix(round_key + right * np.uint64(_ROUNDS) + np.uint64(number)) % side) % side
        values[outside] = left * side + right
        outside = values >= sizes
    return values.astype(np.int64)
