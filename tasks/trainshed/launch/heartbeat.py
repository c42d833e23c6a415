"""A worker's connection to its launcher. It needs no TensorFlow."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NoReturn

from trainshed.launch.protocol import BEAT_SECONDS, STOP, WIND_UP, Beat, Job, Phase, encode
from trainshed.store.records import Record


class Reporter:
    """Sends a worker's heartbeats and events, and receives its job and any request to stop."""

    def __init__(self, events: IO[bytes], commands: IO[bytes]) -> None:
        self._events, self._commands = events, commands
        self._sending = threading.Lock()
        self.phase = Phase.LOADING
        self.started = False
        self.ticks = 0
        self.read_marker: Callable[[], int] = lambda: 0
        self.read_fetched: Callable[[], int] = lambda: 0
        self.stop_requested = self.must_wind_up = False
        self.catch_signals()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def catch_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stop_requested", True))

    def receive_job(self) -> Job:
        line = self._commands.readline()
        if not line:
            self._leave()
        threading.Thread(target=self._read_commands, daemon=True).start()
        return Job.model_validate_json(line)

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        earlier, self.phase = self.phase, phase
        yield
        self.phase = earlier
        self.ticks += 1

    def note_progress(self) -> None:
        self.started = True
        self.ticks += 1

    def send(self, event: Record) -> None:
        sys.stdout.flush()
        try:
            with self._sending:
                self._events.write(encode(event))
                self._events.flush()
        except OSError:
            self._leave()

    def beat(self) -> None:
        ticks = self.ticks + self.read_fetched()
        self.send(Beat(phase=self.phase, started=self.started, ticks=ticks, marker=self.read_marker()))

    def _keep_beating(self) -> None:
        while True:
            self.beat()
            time.sleep(BEAT_SECONDS)

    def _read_commands(self) -> None:
        for line in self._commands:
            self.stop_requested |= line.strip().decode() == STOP
            self.must_wind_up |= line.strip().decode() == WIND_UP
        self._leave()

    def _leave(self) -> NoReturn:
        """Exits because the launcher has gone, and kills whatever the model's code started."""
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
