"""What every peer does alike: its share of the cores, its batches, and the clock."""

import os
import sys
import time

import numpy as np

MODEL, STEPS = sys.argv[1], int(sys.argv[2])
WORDS, UNITS = 10_000, 200
ROWS, LENGTH = (16, 64) if MODEL == "transformer" else (20, 20)
IMAGE_SHAPES = {"lenet": (64, 28, 28, 1), "resnet18": (16, 32, 32, 3)}
RATE, MOMENTUM = 0.01, 0.9
_WARM_UP = 10


def pin(rank):
    os.sched_setaffinity(0, [int(os.environ["BENCH_CORES"].split(",")[rank])])


def batches(rank):
    """In memory, so that no peer pays for reading."""
    chance = np.random.default_rng(rank)
    if shape := IMAGE_SHAPES.get(MODEL):
        return [(chance.random(shape, np.float32), chance.integers(0, 10, shape[0])) for _ in range(50)]
    tokens = (WORDS ** chance.random((50, ROWS, LENGTH + 1))).astype(np.int64) - 1
    return [(np.ascontiguousarray(rows[:, :-1]), np.ascontiguousarray(rows[:, 1:])) for rows in tokens]


def report(step, feed, rank, workers):
    """`step` gives the loss. Only the last one is read, which waits for all the steps."""
    for _ in range(_WARM_UP):
        float(step(next(feed)))
    began = time.perf_counter()
    for _ in range(STEPS):
        loss = step(next(feed))
    assert np.isfinite(float(loss))
    samples = STEPS * workers * (IMAGE_SHAPES[MODEL][0] if MODEL in IMAGE_SHAPES else ROWS * LENGTH)
    if rank == 0:
        print("samples_per_second", samples / (time.perf_counter() - began), flush=True)
