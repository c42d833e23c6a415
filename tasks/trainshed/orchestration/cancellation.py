"""Lets the embedded Airflow stop a run's work at once, while its teardown tasks still run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.errors import Interrupted

_requested = threading.Event()
_safe_to_raise = threading.Event()


def requested() -> bool:
    return _requested.is_set()


def check() -> None:
    if requested():
        raise Interrupted("The run was interrupted. The same run id goes on from its last snapshot.")


def request() -> None:
    """Cancels the run and interrupts the main thread, where a local stage's own handler lets the workers save."""
    _requested.set()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def on_interrupt(*_: object) -> None:
    """Handles SIGINT: cancels the run, but raises only inside `interruptible`.

    An exception raised inside Airflow's own code would end the DAG run without its teardown.
    """
    _requested.set()
    if _safe_to_raise.is_set():
        _safe_to_raise.clear()
        check()


@contextmanager
def interruptible() -> Iterator[None]:
    _safe_to_raise.set()
    try:
        check()
        yield
    finally:
        _safe_to_raise.clear()
