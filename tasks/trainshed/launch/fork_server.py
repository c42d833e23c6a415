"""Starts this machine's fork server, and asks it for workers.

The server imports TensorFlow once, while Spark starts, and each worker of a run is a fork of it. It only saves time:
where there is none, or it cannot serve, a worker starts as a new process. `worker/fork_server.py` is the other end.
"""

import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO

from trainshed.launch.local_gpus import gpus_of
from trainshed.launch.protocol import encode
from trainshed.runs.run import Run
from trainshed.store.records import Record
from trainshed.system.processes import die_with_parent, kill_group
from trainshed.system.worker_environment import worker_environment

FORK_SERVER_VARIABLE = "TRAINSHED_FORK_SERVER"
# A process reads these as it starts or imports TensorFlow, so a fork cannot be given others.
_READ_AT_START = ("LD_", "GLIBC_", "MALLOC_", "TF_", "XLA_", "ONEDNN_", "DNNL_")
_READ_LATER = ("TF_GRPC_REUSE_PORT",)


class Start(Record):
    """How a Python process was started. The server greets with its own, and forks only for an equal one."""

    python: str
    variables: dict[str, str]

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Start":
        names = (name for name in environment if name.startswith(_READ_AT_START) and name not in _READ_LATER)
        return cls(python=os.path.dirname(sys.executable), variables={name: environment[name] for name in names})


class ForkRequest(Record):
    """What a fork takes on. It follows the descriptors for the worker's events, commands and output."""

    environment: dict[str, str]
    folder: str
    cores: list[int]


def is_own_user(connection: socket.socket) -> bool:
    """Returns whether the other end is this user's. Anyone may connect to an abstract socket, or take its name."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


@contextmanager
def fork_server(gpus: list[str]) -> Iterator[str | None]:
    """Runs a server, and yields its address at once. Yields None except on Linux, where alone such a fork is safe."""
    if sys.platform != "linux":
        yield None
        return
    address = f"trainshed-{secrets.token_hex(16)}"
    with tempfile.TemporaryDirectory(prefix="trainshed-forks-", ignore_cleanup_errors=True) as scratch:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0{address}")
            listener.listen(socket.SOMAXCONN)
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "trainshed.worker.fork_server", str(listener.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env=worker_environment(1, gpus, scratch),
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        try:
            yield address
        finally:
            kill_group(server.pid)
            server.wait()


def fork_server_for(run: Run, stages: Sequence[str]) -> AbstractContextManager[str | None]:
    """Runs a server if the stages will start TensorFlow workers on this machine."""
    if not run.target.is_this_machine or run.recipe.train.script or list(stages) == ["prepare"]:
        return nullcontext()
    return fork_server(gpus_of(run.target))


class ForkedWorker:
    """A worker that the server has forked, with as much of `Popen` as a task uses."""

    def __init__(self, replies: IO[bytes], stdin: IO[bytes], stdout: IO[bytes], pid: int) -> None:
        self._replies, self.stdin, self.stdout, self.pid = replies, stdin, stdout, pid
        self._waiting = threading.Lock()
        self.returncode: int | None = None

    def wait(self) -> int:
        with self._waiting:
            if self.returncode is None:
                # A server that has died has had its workers killed.
                self.returncode = -9
                with suppress(OSError, ValueError), self._replies:
                    self.returncode = int(self._replies.readline())
            return self.returncode


def forked_worker(
    address: str, events: int, environment: dict[str, str], cores: list[int], patience: float
) -> ForkedWorker | None:
    """Has the server fork a worker. Returns None if it is gone, stays silent, or was started otherwise."""
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(patience)
        connection.connect(f"\0{address}")
        replies = connection.makefile("rb")
        if not is_own_user(connection) or Start.model_validate_json(replies.readline()) != Start.of(environment):
            return None
        (commands, stdin), (stdout, output) = os.pipe(), os.pipe()
        ours = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        with os.fdopen(commands, "rb"), os.fdopen(output, "wb"):
            socket.send_fds(connection, [b"\n"], [events, commands, output])
        connection.sendall(encode(ForkRequest(environment=environment, folder=os.getcwd(), cores=cores)))
        pid = int(replies.readline())
        connection.settimeout(None)
        return ForkedWorker(replies, *ours, pid)
    return None
