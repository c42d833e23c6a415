"""The control server: the driver's end of the connections to its worker tasks."""

import hmac
import queue
import secrets
import socket
import threading
from contextlib import suppress

from trainshed.launch.protocol import Event, Exited, Hello, decode

_PING_SECONDS = 1.0
_HELLO_BYTES = 4096


class ControlServer:
    """Sends commands to the worker tasks, and queues their events in `inbox` as (rank, event).

    It accepts only connections that present `token`.
    """

    def __init__(self, bind_host: str) -> None:
        self.token = secrets.token_hex(16)
        self.inbox: queue.Queue[tuple[int, Event]] = queue.Queue()
        self._connections: dict[int, socket.socket] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        family = socket.AF_INET6 if ":" in bind_host else socket.AF_INET
        self._server = socket.create_server((bind_host.strip("[]"), 0), family=family, backlog=1024)
        self._server.settimeout(0.2)
        self.port: int = self._server.getsockname()[1]
        for target in (self._accept, self._ping):
            threading.Thread(target=target, daemon=True).start()

    def tell_all(self, line: bytes) -> None:
        with self._lock:
            for connection in self._connections.values():
                with suppress(OSError):
                    connection.sendall(line)

    def hang_up(self) -> None:
        """Closes the sending side of each connection, so that its task ends its worker. Last lines still arrive."""
        with self._lock:
            self._closed.set()
            for connection in self._connections.values():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)

    def _ping(self) -> None:
        while not self._closed.wait(_PING_SECONDS):
            self.tell_all(b"\n")

    def _accept(self) -> None:
        with self._server:
            while not self._closed.is_set():
                with suppress(TimeoutError):
                    connection, _ = self._server.accept()
                    threading.Thread(target=self._listen, args=(connection,), daemon=True).start()

    def _listen(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as lines, suppress(OSError, ValueError):
            hello = decode(lines.readline(_HELLO_BYTES))
            if not isinstance(hello, Hello) or not hmac.compare_digest(hello.token.encode(), self.token.encode()):
                return
            with self._lock:
                if self._closed.is_set():
                    return
                self._connections[hello.rank] = connection
            self.inbox.put((hello.rank, hello))
            try:
                for line in lines:
                    self.inbox.put((hello.rank, decode(line)))
            finally:
                self.inbox.put((hello.rank, Exited(status=None)))
