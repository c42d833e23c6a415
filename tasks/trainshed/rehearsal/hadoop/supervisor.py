"""A process that owns the daemons and ends them, with all that they started, when its parent goes.

YARN gives each container its own session, so neither a process group nor the death of a node manager would end them.
Run as a script, with the parent's id as the argument and a JSON list of daemons on standard input.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import TypedDict

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Daemon(TypedDict):
    """A command for the supervisor to run: a Hadoop daemon, or a one-off command that prepares for one."""

    name: str
    command: list[str]
    environment: dict[str, str]
    log: str
    after: str | None
    """The name of a one-off command that must have succeeded first."""
    one_off: bool


def _adopt_orphans() -> None:
    """Makes this process adopt any descendant whose own parent dies. Only Linux offers that."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _reap() -> dict[int, int]:
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _end_descendants() -> None:
    # Repeated, because a process may fork between the listing and its death.
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()
        time.sleep(0.02)
        _reap()


def _start(daemon: Daemon) -> subprocess.Popen[bytes]:
    with open(daemon["log"], "wb") as log:
        return subprocess.Popen(
            daemon["command"], env=daemon["environment"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


def _supervise(daemons: list[Daemon], parent: int, stop_signals: list[int]) -> None:
    """Runs the daemons until a stop signal comes, the parent goes, or a daemon ends, whose name it then prints."""
    running = [(daemon, _start(daemon)) for daemon in daemons if daemon["after"] is None]
    # Polled, since the end of a pipe would stay open in any fork of the parent.
    while not stop_signals and os.getppid() == parent:
        ended = _reap()
        for daemon, process in [entry for entry in running if entry[1].pid in ended]:
            if ended[process.pid] or not daemon["one_off"]:
                print(daemon["name"], flush=True)
                return
            running.remove((daemon, process))
            running += [(later, _start(later)) for later in daemons if later["after"] == daemon["name"]]
        time.sleep(0.1)


def main() -> None:
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stop_signals.append(received))
    _adopt_orphans()
    try:
        _supervise(json.load(sys.stdin), int(sys.argv[1]), stop_signals)
    finally:
        _end_descendants()


if __name__ == "__main__":
    main()
