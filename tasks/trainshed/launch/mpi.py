"""Workers under `mpirun` or `srun`: rank 0 also acts as the driver, and each rank runs one worker.

No MPI call is made, so any MPI will do. The ranks meet through a file in the store, which they must share anyway.
"""

import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

from trainshed.errors import TrainshedError
from trainshed.launch.local_gpus import visible_gpus
from trainshed.launch.worker_task import WorkerTask
from trainshed.store import Location
from trainshed.store.records import Damaged, Versioned, digest_of, read_record, write_record
from trainshed.system.processes import usable_cores

MEETINGS = "meetings"
# Open MPI, MPICH and its relatives, and Slurm. Slurm comes last, since mpirun inside a Slurm job inherits its names.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
)
_JOB_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID")


@dataclass(frozen=True)
class Rank:
    """This process's place in an MPI or Slurm job, overall and on its node."""

    number: int
    size: int
    on_node: int
    node_size: int

    @classmethod
    def of_this_process(cls) -> "Rank | None":
        for rank, size, on_node, node_size in _VARIABLES:
            if rank in os.environ and size in os.environ:
                local = os.environ.get(on_node) or os.environ.get("SLURM_LOCALID") or 0
                return cls(int(os.environ[rank]), int(os.environ[size]), int(local), int(os.environ.get(node_size, 1)))
        return None

    def work(self, task: WorkerTask) -> None:
        cores, gpus = len(usable_cores()), visible_gpus()
        # A launcher that binds its ranks to cores has shared them out already.
        threads = cores if cores < (os.cpu_count() or 1) else max(1, cores // self.node_size)
        task.run(self.number, threads, [], [gpus[self.on_node % len(gpus)].address] if gpus else [], None)


class _Rendezvous(Versioned):
    format: int = 1
    host: str
    port: int
    key: str


def _rendezvous_file(store: Location) -> Location:
    return (
        store / MEETINGS / f"{digest_of([sys.argv[1:], [os.environ.get(name) for name in _JOB_VARIABLES]])[:32]}.json"
    )


def follow(rank: Rank, store: Location, patience: float) -> int:
    """Runs whatever workers rank 0 asks for, and returns the status to exit with."""
    with _join(store, patience) as leader:
        leader.send_bytes(str(rank.number).encode())
        try:
            while (order := leader.recv_bytes()).startswith(b"{"):
                with suppress(OSError):
                    rank.work(WorkerTask.model_validate_json(order))
                leader.send_bytes(b"")
        except (EOFError, OSError):
            raise TrainshedError(f"Rank {rank.number} has lost rank 0.") from None
    return int(order)


def _join(store: Location, patience: float) -> Connection:
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        # The file may be that of an earlier job, until rank 0 has written its own.
        with suppress(OSError, EOFError, AuthenticationError, Damaged):
            if rendezvous := read_record(_rendezvous_file(store), _Rendezvous):
                return Client((rendezvous.host, rendezvous.port), authkey=rendezvous.key.encode())
        time.sleep(0.2)
    raise TrainshedError(f"Rank 0 was not found within {patience:g} s. All ranks need one --store, and a route to it.")


class RankLauncher:
    """A Launcher on rank 0 that runs one worker on each rank."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self.fork_server: str | None = None
        self._followers: dict[int, Connection] = {}
        self._one_launch = threading.Lock()
        self.host = self.bind_host = "127.0.0.1" if rank.node_size == rank.size else _own_address()

    @contextmanager
    def gathered(self, store: Location, patience: float) -> Iterator[None]:
        """Waits for the other ranks to connect, and at the end sends them the exit status."""
        file, key = _rendezvous_file(store), secrets.token_hex(16)
        with Listener((self.host, 0), backlog=self._rank.size, authkey=key.encode()) as listener:
            write_record(file, _Rendezvous(host=self.host, port=int(listener.address[1]), key=key))
            greeter = threading.Thread(target=self._greet, args=(listener,), daemon=True)
            greeter.start()
            greeter.join(patience)
            file.delete()
        status = 1
        try:
            if absent := [str(rank) for rank in range(1, self._rank.size) if rank not in self._followers]:
                raise TrainshedError(
                    f"Rank {', '.join(absent)} did not reach rank 0 at {self.host} within {patience:g} s. "
                    "All ranks need the same command line and one --store."
                )
            yield
            status = 0
        except TrainshedError as error:
            status = error.exit_status
            raise
        finally:
            self._tell(str(status).encode())

    def _greet(self, listener: Listener) -> None:
        while len(self._followers) < self._rank.size - 1:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                connection = listener.accept()
                self._followers[int(connection.recv_bytes(16))] = connection

    def _tell(self, order: bytes) -> None:
        for follower in self._followers.values():
            with suppress(OSError):
                follower.send_bytes(order)

    def slots(self) -> int:
        return self._rank.size

    def thread(self, target: Callable[[], None]) -> threading.Thread:
        return threading.Thread(target=target, daemon=True)

    def launch(self, task: WorkerTask, workers: int, description: str) -> None:
        with self._one_launch:
            self._tell(task.model_dump_json().encode())
            self._rank.work(task)
            for follower in self._followers.values():
                follower.recv_bytes()

    def cancel(self, task: WorkerTask) -> None:
        """Does nothing: each rank ends its worker as soon as the driver disconnects."""


def _own_address() -> str:
    address = os.environ.get("TRAINSHED_HOST") or socket.gethostbyname(socket.gethostname())
    if address.startswith("127.") and int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        raise TrainshedError(f"This host's name stands for {address}. Set TRAINSHED_HOST to its network address.")
    return address
