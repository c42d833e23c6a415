"""All-reduces arrays between CPU workers on one host, through memory that they all map.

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
_SPIN_SECONDS = 0.01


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
        """Returns views of the arrays in the area, which begins with their sizes."""
        views, offset = [], _aligned(len(like) * _WORD)
        for count, array in zip(self.view(0, len(like), np.int64).tolist(), like, strict=True):
            views.append(self.view(offset, count, array.dtype).reshape(-1, *array.shape[1:]))
            offset += _aligned(views[-1].nbytes)
        return views


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _empty_like(array: Array) -> Array:
    """Returns an uninitialised flat array that is aligned: TensorFlow adopts such an array, and copies any other."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + array.nbytes].view(array.dtype)


def _sum(terms: Sequence[Array]) -> Array:
    total: Array = np.add(terms[0], terms[1], out=_empty_like(terms[0]))
    for term in terms[2:]:
        total += term
    return total


class SharedMemory:
    """The memory that the workers share, and the pipes with which they wait for each other.

    Each worker writes to two areas in turn, so that it can fill one while the others still read the other.
    """

    def __init__(self, rank: int, areas: Sequence[Sequence[_Area]], pipes: Sequence[int]) -> None:
        self._rank, self._areas, self._pipes = rank, itertools.cycle(areas), pipes
        self._own_pipe = select.poll()
        self._own_pipe.register(pipes[rank], select.POLLIN)

    @classmethod
    def join(cls, rank: int, gather: Callable[[Array], Array]) -> "SharedMemory | None":
        """Maps every worker's memory. All call this together, and all get None unless each can reach every other's."""
        try:
            own = [os.memfd_create("trainshed"), os.memfd_create("trainshed"), os.pipe()[0]]
            os.write(own[0], (token := secrets.randbits(62)).to_bytes(_WORD))
        except (AttributeError, OSError):
            own, token = [-1] * 3, 0
        opened = [_open(*peer) for peer in gather(np.array([[token, os.getpid(), *own]], np.int64)).tolist()]
        if not gather(np.array([all(opened)], np.int64)).all():
            return None
        *areas, pipes = zip(*filter(None, opened), strict=True)
        return cls(rank, [list(map(_Area, turn)) for turn in areas], pipes)

    def exchange(self, dense: Sequence[Array], rows: Sequence[Array]) -> list[Array]:
        """Returns the all-reduced `dense` arrays, then the all-gathered `rows`. Both combine in rank order."""
        shared = self._share([*(array.reshape(-1) for array in dense), *rows])
        terms, joined = shared[: len(dense)], [np.concatenate(arrays) for arrays in shared[len(dense) :]]
        if (size := len(self._pipes)) == 2 or not dense:
            sums = list(map(_sum, terms))
        else:
            # Among more than two, sharing out the additions is worth a second wait.
            slices = [_sum([np.array_split(term, size)[self._rank] for term in each]) for each in terms]
            sums = [
                np.concatenate(pieces, out=_empty_like(array))
                for pieces, array in zip(self._share(slices), dense, strict=True)
            ]
        return [*(total.reshape(array.shape) for total, array in zip(sums, dense, strict=True)), *joined]

    def _share(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        """Returns every worker's version of each array. They may differ in length, and last until the next call."""
        areas = next(self._areas)
        own = areas[self._rank]
        own.view(0, len(arrays), np.int64)[:] = [array.size for array in arrays]
        for shared, array in zip(own.arrays(arrays), arrays, strict=True):
            shared[...] = array
        self._wait_for_all()
        return list(zip(*(arrays if area is own else area.arrays(arrays) for area in areas), strict=True))

    def _wait_for_all(self) -> None:
        """Blocks until all workers get here. A dead peer never signals; the launcher's watchdog ends that wait."""
        for rank, pipe in enumerate(self._pipes):
            if rank != self._rank:
                os.write(pipe, b"\0")
        missing, spin_until = len(self._pipes) - 1, time.monotonic() + _SPIN_SECONDS
        while missing:
            while not self._own_pipe.poll(0) and time.monotonic() < spin_until:
                os.sched_yield()
            missing -= len(os.read(self._pipes[self._rank], missing))


def _open(token: int, pid: int, *descriptors: int) -> list[int] | None:
    """Opens a peer's file descriptors, or returns None if they are out of reach.

    In another container, that process id may be an unrelated process's. The token shows it before anything is opened
    for writing.
    """
    paths = [f"/proc/{pid}/fd/{descriptor}" for descriptor in descriptors]
    try:
        if not os.readlink(paths[0]).startswith("/memfd:trainshed"):
            return None
        with open(paths[0], "rb") as first:
            return [os.open(path, os.O_RDWR) for path in paths] if first.read(_WORD) == token.to_bytes(_WORD) else None
    except OSError:
        return None
