import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.training.cpu.shared_memory import SharedMemory


def together(size, work, spoil=lambda rank, array: array):
    """Runs `work(rank, memory)` in a thread for each worker."""
    given_arrays, barrier = [None] * size, threading.Barrier(size)

    def worker(rank):
        def gather(array):
            given_arrays[rank] = array
            barrier.wait()
            joined = np.concatenate(given_arrays)
            barrier.wait()
            return spoil(rank, joined)

        return work(rank, SharedMemory.join(rank, gather))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(worker, range(size)))


SHAPES = st.lists(st.lists(st.integers(1, 40), max_size=2).map(tuple), max_size=3)


@settings(max_examples=20)
@given(size=st.integers(2, 4), calls=st.lists(st.tuples(SHAPES, st.integers(0, 2)), min_size=1, max_size=6))
def test_every_worker_gets_the_sum_in_the_order_of_the_ranks_and_all_the_rows(size, calls):
    def arrays(rank, call):
        chance, (shapes, sparse) = np.random.default_rng([rank, call]), calls[call]
        dense = [np.array(chance.normal(size=shape), (np.float32, np.float64)[n % 2]) for n, shape in enumerate(shapes)]
        return dense, [chance.integers(0, 9, (chance.integers(0, 50), 3), np.int32) for _ in range(sparse)]

    results = together(size, lambda rank, memory: [memory.exchange(*arrays(rank, n)) for n in range(len(calls))])
    for call in range(len(calls)):
        dense, rows = zip(*(arrays(rank, call) for rank in range(size)), strict=True)
        expected = [*map(sum, zip(*dense, strict=True)), *map(np.concatenate, zip(*rows, strict=True))]
        for result in results:
            for ours, wanted in zip(result[call], expected, strict=True):
                np.testing.assert_array_equal(ours, wanted, strict=True)


def test_if_one_worker_finds_a_strangers_memory_nobody_uses_it():
    def wrong_token(rank, array):
        if rank == 1 and array.ndim == 2:
            array[0, 0] += 1
        return array

    assert together(3, lambda _, memory: memory, wrong_token) == [None] * 3
