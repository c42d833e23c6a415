"""The work of a barrier task or an MPI rank: starts one worker, and relays between it and the driver.

TensorFlow runs in a process of its own because a second strategy in a reused Python worker hangs. The task never calls
`barrier()` and never raises for its worker's failure: either would cost a peer its executor.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from trainshed.launch.fork_server import ForkedWorker, forked_worker
from trainshed.launch.protocol import Exited, Hello, Job, Line, Notice, encode
from trainshed.launch.spot_notice import await_notice, notice_service
from trainshed.launch.worker_port import worker_port
from trainshed.store.records import Record
from trainshed.system.processes import confine, kill_group
from trainshed.system.worker_environment import worker_environment

_LONGEST_LINE = 2**16


Worker = subprocess.Popen[bytes] | ForkedWorker


class WorkerTask(Record):
    """The task that a launcher runs for each rank: it connects to the control server and starts one worker."""

    driver: tuple[str, int]
    token: str
    silence_seconds: float
    """How long the driver may be silent before the worker is ended."""
    may_be_spot: bool = False
    fork_server: str | None = None
    """The address of a fork server, if the workers run on the driver's machine."""

    def run(self, rank: int, threads: int, cores: list[int], gpus: list[str], disk: Path | None) -> None:
        """Runs one worker until the driver disconnects. Given `cores`, the worker is pinned to them."""
        with (
            socket.create_connection(self.driver, timeout=self.silence_seconds) as connection,
            tempfile.TemporaryDirectory(prefix="trainshed-worker-", dir=disk) as scratch,
            # The address by which the driver is reached is one by which peers can reach us.
            worker_port(connection.getsockname()[0]) as (port, variables),
        ):
            relay = _Relay(
                connection, partial(self._start, worker_environment(threads, gpus, scratch) | variables, cores)
            )
            own_part = {"rank": rank, "scratch": scratch, "node_scratch": disk and str(disk), "threads": threads}
            relay.run(self.token, rank, port, own_part, notice_service() if self.may_be_spot else None)

    def _start(self, environment: dict[str, str], cores: list[int], events: int) -> Worker:
        """Starts a worker that leads its own process group, and writes its events to the descriptor `events`."""
        address = self.fork_server
        if address and (forked := forked_worker(address, events, environment, cores, self.silence_seconds)):
            return forked
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "trainshed.worker", str(events)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[events],
            env=environment,
            start_new_session=True,
            preexec_fn=partial(confine, cores),
        )


class _Relay:
    def __init__(self, connection: socket.socket, start: Callable[[int], Worker]) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        events, worker_end = os.pipe()
        self._events = os.fdopen(events, "rb")
        self._worker = start(worker_end)
        os.close(worker_end)

    def run(
        self, token: str, rank: int, port: int, own_part: Mapping[str, object], notices: tuple[str, int] | None
    ) -> None:
        reporter, over = threading.Thread(target=self._report, daemon=True), threading.Event()
        try:
            host = self._connection.getsockname()[0]
            self._send(encode(Hello(token=token, rank=rank, host=host, port=port, pid=self._worker.pid)))
            reporter.start()
            if notices:
                pass_on = partial(self._send, encode(Notice()))
                threading.Thread(target=await_notice, args=(notices, over, pass_on), daemon=True).start()
            with suppress(OSError), self._connection.makefile("rb") as commands:
                self._forward_commands(commands, own_part)
        finally:
            over.set()
            kill_group(self._worker.pid)
            self._worker.wait()
        reporter.join(timeout=5)

    def _forward_commands(self, commands: IO[bytes], own_part: Mapping[str, object]) -> None:
        """Forwards the driver's commands to the worker until the driver disconnects or times out.

        Empty lines only show that the driver is alive.
        """
        assert self._worker.stdin is not None
        for line in commands:
            if line.startswith(b"{"):
                line = encode(Job.model_validate_json(line).model_copy(update=own_part))
            if line.strip():
                with suppress(BrokenPipeError):
                    os.write(self._worker.stdin.fileno(), line)

    def _report(self) -> None:
        readers = [threading.Thread(target=target, daemon=True) for target in (self._send_events, self._send_output)]
        for reader in readers:
            reader.start()
        status = self._worker.wait()
        # Its own children may still hold the pipes open.
        kill_group(self._worker.pid)
        for reader in readers:
            reader.join(timeout=5)
        self._send(encode(Exited(status=status)))

    def _send_events(self) -> None:
        with self._events:
            for line in self._events:
                if line.endswith(b"\n"):
                    self._send(line)

    def _send_output(self) -> None:
        assert self._worker.stdout is not None
        while line := self._worker.stdout.readline(_LONGEST_LINE):
            self._send(encode(Line(text=line.decode(errors="replace").rstrip())))

    def _send(self, data: bytes) -> None:
        with self._sending, suppress(OSError):
            self._connection.sendall(data)
