"""A stopwatch that one thread may read while others run it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Adds up the seconds during which any thread is inside `running`."""

    def __init__(self) -> None:
        self._lock, self._inside, self._since, self._total = threading.Lock(), 0, 0.0, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._advance(1)
        try:
            yield
        finally:
            self._advance(-1)

    @property
    def seconds(self) -> float:
        return self._advance(0)

    def _advance(self, entering: int) -> float:
        with self._lock:
            now = time.monotonic()
            self._total += (now - self._since) * bool(self._inside)
            self._since, self._inside = now, self._inside + entering
            return self._total
