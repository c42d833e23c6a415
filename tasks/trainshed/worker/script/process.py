"""A script's process: relays its output, and finds out why it ended or where it hangs."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.launch.protocol import Failed, Stood
from trainshed.launch.worker_logs import TENSORFLOW_NOISE
from trainshed.system.processes import describe_exit, die_with_parent
from trainshed.worker.script.reaper import MARK_VARIABLE, kill_marked, start_reaper

_CHUNK_BYTES = 2**16
_KEPT_LINES, _SHOWN_LINES = 200, 15
_DUMP_SECONDS = 3.0
_TRACEBACK = "Traceback (most recent call last):"
_LOST_PEER = re.compile(
    r"errors_impl\.(Unavailable|Aborted|Cancelled|DeadlineExceeded)Error|Collective ops is aborted|"
    r"coordination service detected|Error reported (to|from) .*[Cc]oordination"
)
_FRAME = re.compile(r'File "(?P<file>.*)", line (?P<line>\d+) in ')
# The functions in which Python waits for an operation, or for the other workers to join.
_IN_TENSORFLOW = re.compile(r"/tensorflow/python/(eager/(execute|context)|ops/gen_collective_ops|framework/ops)\.py$")
_USAGE_STATUS = 2


class ScriptProcess:
    """The running script. It and all that it starts end with this process."""

    def __init__(self, script: Path, arguments: Sequence[str], environment: dict[str, str]) -> None:
        self._script, self._mark = script, secrets.token_hex(16)
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._dump: list[str] | None = None
        self.last_output = time.monotonic()
        self.tracebacks = self.new_lines = 0
        self._reaper = start_reaper(self._mark)
        self._child = psutil.Popen(
            [sys.executable, "-X", "faulthandler", str(script), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=script.parent,
            env=environment | {MARK_VARIABLE: self._mark},
            preexec_fn=die_with_parent,
        )
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()

    @property
    def status(self) -> int | None:
        status: int | None = self._child.poll()
        return status

    def _relay_output(self) -> None:
        unfinished, shown = b"", ""
        while chunk := os.read(self._child.stdout.fileno(), _CHUNK_BYTES):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) > _CHUNK_BYTES:
                lines, unfinished = [*lines, unfinished], b""
            for line in lines:
                self._take(_as_shown(line))
            # A progress bar, or a row of dots, ends no line.
            if unfinished and self._dump is None and not TENSORFLOW_NOISE.match(_as_shown(unfinished)):
                self.last_output = time.monotonic()
                self.new_lines += _as_shown(unfinished) != shown
                shown = _as_shown(unfinished)
        if unfinished:
            self._take(_as_shown(unfinished))

    def _take(self, line: str) -> None:
        if self._dump is not None:
            self._dump.append(line)
            return
        print(line, flush=True)
        self.new_lines += line not in self._lines and not TENSORFLOW_NOISE.match(line)
        self._lines.append(line)
        self.tracebacks += _TRACEBACK in line
        # TensorFlow goes on logging while it waits for a rank that hangs.
        if not TENSORFLOW_NOISE.match(line):
            self.last_output = time.monotonic()

    def cpu_seconds(self) -> float:
        total = 0.0
        with suppress(psutil.Error):
            for process in (self._child, *self._child.children(recursive=True)):
                with suppress(psutil.Error):
                    # With those of its children that have ended.
                    total += sum(process.cpu_times()[:4])
        return total

    def files_being_written(self) -> set[str]:
        found = set()
        with suppress(psutil.Error):
            for process in (self._child, *self._child.children(recursive=True)):
                with suppress(psutil.Error):
                    # Only Linux tells the mode.
                    found |= {file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"}
        return found

    def ask_to_stop(self) -> None:
        with suppress(psutil.Error):
            self._child.terminate()

    def end(self) -> None:
        """Kills what is left of the script, and reads the rest of its output."""
        with suppress(psutil.Error):
            self._child.kill()
        self._child.wait()
        kill_marked(self._mark)
        self._relay.join(timeout=2)

    @property
    def lost_a_peer(self) -> bool:
        own_end = self.status is not None and (self.status > 0 or self.status == -signal.SIGABRT)
        return own_end and _LOST_PEER.search("\n".join(self._lines)) is not None

    def failure(self) -> Failed:
        """Explains a status other than 0. Any failure may pass, such as one to read the script's own data."""
        status, name = self.status, self._script.name
        assert status is not None
        lines = [line for line in self._lines if not TENSORFLOW_NOISE.match(line)]
        output = "\n".join(lines[-_SHOWN_LINES:]).replace(f"{self._script.parent}{os.sep}", "")
        if self.lost_a_peer:
            return Failed(
                cause="peer", message=f"{name} lost its connection to another worker. Its last output:\n{output}"
            )
        if status == _USAGE_STATUS and any(line.lower().startswith("usage:") for line in lines):
            return Failed(cause="input", message=f"{name} refused its arguments. Correct train.args.\n{output}")
        shown = f" Its last output:\n{output}" if output and status != -signal.SIGKILL else ""
        return Failed(cause="transient", message=f"{name} {describe_exit(status)}.{shown}")

    def abort(self) -> Stood:
        """Ends the script with SIGABRT, at which Python prints each thread's stack, and returns where it stood."""
        self._dump, silent, frozen = [], time.monotonic() - self.last_output, False
        with suppress(psutil.Error):
            frozen = self._child.status() == psutil.STATUS_STOPPED
            if hasattr(self._child, "rlimit"):
                self._child.rlimit(psutil.RLIMIT_CORE, (0, 0))
            if not frozen:
                self._child.send_signal(signal.SIGABRT)
                self._child.wait(_DUMP_SECONDS)
        self.end()
        # The main thread comes last, with its innermost call first.
        frames = list(_FRAME.finditer(re.split(r"(?m)^(?:Current t|T)hread 0x", "\n".join(self._dump))[-1]))
        own = next((frame for frame in frames if frame["file"].startswith(f"{self._script.parent}{os.sep}")), None)
        place = f"in {Path(own['file']).name}, line {own['line']}" if own else f"in {self._script.name}"
        waits = bool(frames and _IN_TENSORFLOW.search(frames[0]["file"]))
        how = ", stopped by a signal" if frozen else ", inside TensorFlow" if waits else ""
        return Stood(waits=waits, silent_seconds=silent, place=place + how)


def _as_shown(line: bytes) -> str:
    """Returns what a terminal would be left with, of a line that was drawn again and again."""
    return line.rstrip().rpartition(b"\r")[2].decode(errors="replace")
