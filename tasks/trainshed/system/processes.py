"""Signals and exits, and keeping child processes from outliving their parents."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_PR_SET_PDEATHSIG = 1
# Looked up before any fork: loading a library in a forked child of a threaded process can deadlock.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    """Has Linux kill this process, even a stopped one, when the thread that started it ends."""
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def confine(cores: list[int]) -> None:
    """Ties a new worker to its parent's life and, if any are given, to its cores."""
    die_with_parent()
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def on_signals(handle: Callable[[], None]) -> Iterator[None]:
    """Calls `handle` on Ctrl-C and SIGTERM, where this thread can receive them."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in signal.valid_signals() else str(-status)
    hint = " (if nobody sent it, the machine or the container ran out of memory)" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
