"""Ends what a script has started, even in sessions of their own, and even once the worker has been killed.

As a program, it waits until its standard input closes, which happens however the worker ends.
"""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from trainshed.system.processes import kill_group

MARK_VARIABLE = "TRAINSHED_SCRIPT_MARK"
"""The variable that marks a script and, by inheritance, its descendants. Its value is new for each start."""


def kill_marked(mark: str) -> None:
    """Kills every process that has the mark. It looks again after each kill, since one may have forked meanwhile."""
    killed: set[psutil.Process] = set()
    while fresh := _marked(mark) - killed:
        for process in fresh:
            with suppress(psutil.Error):
                process.kill()
        killed |= fresh


def _marked(mark: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK_VARIABLE) == mark:
                found.add(process)
    return found


def start_reaper(mark: str) -> subprocess.Popen[bytes]:
    """Starts this module as a program. The caller must keep the result, whose pipe holds it back, while it lives."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, mark, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


if __name__ == "__main__":
    sys.stdin.read()
    # The worker leads a group, which also holds the children that were given another environment.
    kill_group(int(sys.argv[2]))
    kill_marked(sys.argv[1])
