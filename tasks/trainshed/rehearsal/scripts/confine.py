"""Runs a fake node's command, and kills all that it started when it ends or when standard input closes.

Usage: confine.py WRITABLE_FOLDER COMMAND...

Where the kernel has Landlock, the command can write only in WRITABLE_FOLDER. With no arguments, the script exits with 0
if Landlock is available.
"""

import ctypes
import os
import struct
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
# Landlock's rights to write, remove, create, move and (from its third version) truncate.
_WRITES = 1 << 1 | 0b1111111111 << 4 | 1 << 14
_WRITE_TO_EXISTING = 1 << 1 | 1 << 14

_libc = ctypes.CDLL(None, use_errno=True)


def _can_confine() -> bool:
    return sys.platform == "linux" and bool(_libc.syscall(_CREATE_RULESET, None, 0, 1) >= 3)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "Cannot confine the command to its scratch root")
    return result


def _confine(folder: str) -> None:
    rules = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("=Q", _WRITES), 8, 0))
    devices = dict.fromkeys(("/dev/null", "/dev/zero", "/dev/tty"), _WRITE_TO_EXISTING)
    for path, rights in ({folder: _WRITES, "/dev/shm": _WRITES} | devices).items():
        with suppress(FileNotFoundError):
            _checked(_libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0))
    _checked(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, rules, 0))


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def main(folder: str, *command: str) -> int:
    if sys.platform == "linux":
        # Orphans then become our children, and cannot slip away.
        _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if _can_confine():
        _confine(folder)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127

    def kill_when_closed() -> None:
        os.read(0, 1)
        child.kill()

    threading.Thread(target=kill_when_closed, daemon=True).start()
    status = child.wait()
    _kill_descendants()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else not _can_confine())
