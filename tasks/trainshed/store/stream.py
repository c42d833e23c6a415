"""Adapts a network response to the buffered stream that readers expect."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, BinaryIO


class _Response(io.RawIOBase):
    def __init__(self, body: Any, explained: Callable[[], AbstractContextManager[None]]) -> None:
        self._body, self._explained = body, explained

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._explained():
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        with self._explained():
            return bytes(self._body.read())

    def close(self) -> None:
        self._body.close()
        super().close()


def buffered(body: Any, explained: Callable[[], AbstractContextManager[None]]) -> BinaryIO:
    """Wraps a response body in a buffered stream.

    `explained` turns a connection lost in mid-stream into a StoreError, so that it is not blamed on the data.
    """
    return io.BufferedReader(_Response(body, explained), 2**18)
