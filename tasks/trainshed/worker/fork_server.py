"""The fork server: `python -m trainshed.worker.fork_server LISTENER_FD`. `launch/fork_server.py` says what it is for.

It must run no operation of TensorFlow's and list no device: neither threads nor CUDA survive a fork.
"""

import os
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from typing import NoReturn

from threadpoolctl import threadpool_limits

from trainshed.launch.fork_server import ForkRequest, Start, is_own_user
from trainshed.launch.protocol import encode
from trainshed.system.imports import import_for_good
from trainshed.system.processes import confine, kill_group
from trainshed.worker.__main__ import main as run_worker

PRELOADED = ("keras", *(f"trainshed.worker.{job}" for job in ("train", "evaluate", "rescore", "predict")))
_REQUEST_SECONDS = 10


class _Server:
    """Forks a worker for each connection, reports its exit there, and kills it if the connection ends first."""

    def __init__(self, listener: socket.socket, start: Start) -> None:
        self._listener, self._start = listener, start
        self._workers: dict[int, socket.socket] = {}
        self._exits, self._on_exit = socket.socketpair()
        self._on_exit.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._on_exit.fileno())

    def run(self) -> NoReturn:
        while True:
            readable = select.select([self._listener, self._exits, *self._workers.values()], [], [])[0]
            for pid in [pid for pid, connection in self._workers.items() if connection in readable]:
                kill_group(pid)
                self._workers.pop(pid).close()
            if self._exits in readable:
                self._exits.recv(4096)
                self._report_exits()
            if self._listener in readable:
                self._serve(self._listener.accept()[0])

    def _report_exits(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if connection := self._workers.pop(ended[0], None):
                    with suppress(OSError), connection:
                        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(ended[1]))

    def _serve(self, connection: socket.socket) -> None:
        descriptors: list[int] = []
        try:
            if not is_own_user(connection):
                raise PermissionError
            connection.settimeout(_REQUEST_SECONDS)
            connection.sendall(encode(self._start))
            descriptors = socket.recv_fds(connection, 1, 3)[1]
            with connection.makefile("rb") as lines:
                request = ForkRequest.model_validate_json(lines.readline())
            if not (pid := os.fork()):
                self._become_worker(connection, request, *descriptors)
            self._workers[pid] = connection
        except (OSError, ValueError):
            connection.close()
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _become_worker(
        self, connection: socket.socket, request: ForkRequest, events: int, commands: int, output: int
    ) -> NoReturn:
        try:
            os.setsid()
            confine(request.cores)
            # Not sooner: until it leads its own group, killing that group would miss it.
            connection.sendall(b"%d\n" % os.getpid())
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (connection, self._listener, self._exits, self._on_exit, *self._workers.values()):
                each.close()
            for source, descriptor in ((commands, 0), (output, 1), (output, 2)):
                os.dup2(source, descriptor)
            os.close(commands)
            os.close(output)
            _take_on(request)
            run_worker(events)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)


def _take_on(request: ForkRequest) -> None:
    """Makes this process what a new one with the request's variables and folder would be."""
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.environment)
    tempfile.tempdir = None
    paths = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[:0] = [path for path in paths if path not in sys.path]
    threadpool_limits(int(os.environ["OMP_NUM_THREADS"]))


if __name__ == "__main__":
    # Before TensorFlow, which sets variables of its own.
    started = Start.of(os.environ)
    import_for_good(*PRELOADED)
    _Server(socket.socket(fileno=int(sys.argv[1])), started).run()
