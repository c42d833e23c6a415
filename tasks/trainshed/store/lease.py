"""Leases, which let only one process at a time write to a run.

Leases are numbered files, each created by exactly one process; the highest number counts. The holder renews its file,
and a lease that stops changing can be taken over. Nothing compares two machines' clocks.
"""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import psutil

from trainshed.errors import LeaseError, TrainshedError
from trainshed.store import Location
from trainshed.store.records import Damaged, Versioned, read_record, write_record

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class _Holder(Versioned):
    format: int = 1
    host: str
    process_space: str
    pid: int
    renewal: str
    released: bool = False

    def is_gone(self) -> bool:
        if self.released:
            return True
        if self.process_space != _process_space():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def _process_space() -> str:
    """Returns an id that two processes share only if each can look the other up by its pid."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _this_process(released: bool = False) -> _Holder:
    return _Holder(
        host=socket.gethostname(),
        process_space=_process_space(),
        pid=os.getpid(),
        renewal=uuid.uuid4().hex,
        released=released,
    )


@dataclass(frozen=True)
class Lease:
    """One numbered lease on a run. A lease with a higher number supersedes it."""

    run_folder: Location
    number: int

    @property
    def _file(self) -> Location:
        return self.run_folder / "leases" / f"{self.number:06d}.json"

    @property
    def _next(self) -> "Lease":
        return Lease(self.run_folder, self.number + 1)

    def check(self) -> None:
        """Raises LeaseError if another process has taken over. Call it before each write that others would trust."""
        if self._next._file.is_file():
            raise LeaseError(f"Another process has taken over {self.run_folder}, so this one stops without writing.")

    def abandoned(self) -> bool:
        """Returns whether the holder is known to be gone. For a process that works under its caller's lease."""
        holder = self._holder()
        return holder is not None and holder.is_gone()

    @property
    def stop_request(self) -> Location:
        """A file that asks whoever works under this lease to save and leave. It reaches a driver on any host."""
        return self.run_folder / "leases" / f"{self.number:06d}.stop"

    def _holder(self) -> _Holder | None:
        try:
            return read_record(self._file, _Holder)
        except Damaged:
            return None


def _newest(run_folder: Location) -> Lease:
    numbers = [name.removesuffix(".json") for name in (run_folder / "leases").children()]
    return Lease(run_folder, max((int(number) for number in numbers if number.isdigit()), default=0))


def _wait_until_free(lease: Lease, expiry_seconds: float) -> None:
    first = holder = lease._holder()
    deadline = time.monotonic() + expiry_seconds
    while holder is not None and not holder.is_gone() and time.monotonic() < deadline:
        if holder != first:
            raise LeaseError(
                f"{lease.run_folder} is in use by process {holder.pid} on {holder.host}. "
                "Wait for it, stop it, or choose another run id."
            )
        time.sleep(0.25)
        holder = lease._holder()


def is_held(run_folder: Location) -> bool:
    """Returns whether the run's lease is held. A holder that crashed on another machine still counts."""
    holder = _newest(run_folder)._holder()
    return holder is not None and not holder.is_gone()


def _renew(lease: Lease, done: threading.Event) -> None:
    while not done.wait(RENEW_SECONDS):
        try:
            write_record(lease._file, _this_process())
        except TrainshedError as error:
            log.debug("The lease was not renewed: %s", error)


def held_or_new(run_folder: Location, lease: Lease | None) -> AbstractContextManager[Lease]:
    return nullcontext(lease) if lease else hold_lease(run_folder)


@contextmanager
def hold_lease(run_folder: Location, expiry_seconds: float = EXPIRY_SECONDS) -> Iterator[Lease]:
    previous = _newest(run_folder)
    _wait_until_free(previous, expiry_seconds)
    lease = previous._next
    try:
        write_record(lease._file, _this_process(), exclusive=True)
    except FileExistsError:
        raise LeaseError(f"Another process has just started on {run_folder}. Choose another run id.") from None
    done = threading.Event()
    renewer = threading.Thread(target=_renew, args=(lease, done), name="lease", daemon=True)
    renewer.start()
    try:
        yield lease
    finally:
        done.set()
        renewer.join()
        # An unreleased lease expires by itself, and the error at hand matters more.
        with suppress(TrainshedError):
            write_record(lease._file, _this_process(released=True))
