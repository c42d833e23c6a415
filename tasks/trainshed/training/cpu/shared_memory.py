"""Sums arrays between CPU workers on one host, through memory that they all map.

TensorFlow's ring would serialise them and send them through gRPC and the loopback device, on the cores that train.
"""

import itertools
import mmap
import os
import secrets
import select
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_ALIGNMENT = 64
_WORD = np.dtype(np.int64).itemsize
# A core that goes to sleep is slow to wake, most of all a virtual one, and a peer is seldom later than this.
_AWAKE_SECONDS = 0.01


class _Area:
    """A growing file in memory that one worker writes. It has no name, so no kill can leave it behind."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._bytes = np.empty(0, np.uint8)

    def view(self, offset: int, count: int, dtype: Any) -> Array:
        end = offset + count * np.dtype(dtype).itemsize
        if end > len(self._bytes):
            os.posix_fallocate(self.descriptor, 0, end)
            self._bytes = np.frombuffer(mmap.mmap(self.descriptor, end), np.uint8)
        typed: Array = self._bytes[offset:end].view(dtype)
        return typed

    def arrays(self, like: Sequence[Array]) -> list[Array]:
        """The area begins with their sizes."""
        views, offset = [], _aligned(len(like) * _WORD)
        for count, array in zip(self.view(0, len(like), np.int64).tolist(), like, strict=True):
            views.append(self.view(offset, count, array.dtype).reshape(-1, *array.shape[1:]))
            offset += _aligned(views[-1].nbytes)
        return views


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _empty_like(array: Array) -> Array:
    """TensorFlow adopts an aligned array, and copies any other."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + array.nbytes].view(array.dtype)


def _sum(terms: Sequence[Array]) -> Array:
    total: Array = np.add(terms[0], terms[1], out=_empty_like(terms[0]))
    for term in terms[2:]:
        total += term
    return total


class SharedMemory:
    """Each worker writes to two areas in turn, so that it can fill one while the others still read the other."""

    def __init__(self, rank: int, areas: Sequence[Sequence[_Area]], bells: Sequence[int]) -> None:
        self._rank, self._areas, self._bells = rank, itertools.cycle(areas), bells
        self._own_bell = select.poll()
        self._own_bell.register(bells[rank], select.POLLIN)

    @classmethod
    def join(cls, rank: int, gather: Callable[[Array], Array]) -> "SharedMemory | None":
        """All workers call this together, and all get None unless each can reach every other's memory."""
        try:
            own = [os.memfd_create("trainshed"), os.memfd_create("trainshed"), os.pipe()[0]]
            os.write(own[0], (token := secrets.randbits(62)).to_bytes(_WORD))
        except (AttributeError, OSError):
            own, token = [-1] * 3, 0
        opened = [_open(*card) for card in gather(np.array([[token, os.getpid(), *own]], np.int64)).tolist()]
        if not gather(np.array([all(opened)], np.int64)).all():
            return None
        *areas, bells = zip(*filter(None, opened), strict=True)
        return cls(rank, [list(map(_Area, turn)) for turn in areas], bells)

    def exchange(self, dense: Sequence[Array], rows: Sequence[Array]) -> list[Array]:
        """The sums of `dense`, and then all workers' `rows`, both in the order of the ranks."""
        shown = self._show([*(array.reshape(-1) for array in dense), *rows])
        terms, joined = shown[: len(dense)], [np.concatenate(arrays) for arrays in shown[len(dense) :]]
        if (size := len(self._bells)) == 2 or not dense:
            sums = list(map(_sum, terms))
        else:
            # Among more than two, sharing out the additions is worth a second wait.
            slices = [_sum([np.array_split(term, size)[self._rank] for term in each]) for each in terms]
            sums = [
                np.concatenate(pieces, out=_empty_like(array))
                for pieces, array in zip(self._show(slices), dense, strict=True)
            ]
        return [*(total.reshape(array.shape) for total, array in zip(sums, dense, strict=True)), *joined]

    def _show(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        """Every worker's version of each array. They may differ in length, and last until the next call."""
        areas = next(self._areas)
        own = areas[self._rank]
        own.view(0, len(arrays), np.int64)[:] = [array.size for array in arrays]
        for shared, array in zip(own.arrays(arrays), arrays, strict=True):
            shared[...] = array
        self._wait_for_all()
        return list(zip(*(arrays if area is own else area.arrays(arrays) for area in areas), strict=True))

    def _wait_for_all(self) -> None:
        """A peer that has died never rings; the launcher's watchdog ends the wait."""
        for rank, bell in enumerate(self._bells):
            if rank != self._rank:
                os.write(bell, b"\0")
        missing, bedtime = len(self._bells) - 1, time.monotonic() + _AWAKE_SECONDS
        while missing:
            while not self._own_bell.poll(0) and time.monotonic() < bedtime:
                os.sched_yield()
            missing -= len(os.read(self._bells[self._rank], missing))


def _open(token: int, pid: int, *descriptors: int) -> list[int] | None:
    """In another container, that process id may be a stranger's. The token shows it before anything is opened."""
    paths = [f"/proc/{pid}/fd/{descriptor}" for descriptor in descriptors]
    try:
        if not os.readlink(paths[0]).startswith("/memfd:trainshed"):
            return None
        with open(paths[0], "rb") as first:
            return [os.open(path, os.O_RDWR) for path in paths] if first.read(_WORD) == token.to_bytes(_WORD) else None
    except OSError:
        return None
