"""Shows training's progress lines as bars, on a terminal."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID
from rich.text import Text

from trainshed.system.progress import BARS_VARIABLE, PROGRESS


class _TwoLines(Progress):
    """Puts the figures below each bar, since both do not fit in 80 columns."""

    def get_renderables(self) -> Iterator[RenderableType]:
        for task in self.tasks:
            yield self.make_tasks_table([task])
            yield Text(f"  {task.fields['rest']}")


class _Bars(logging.Handler):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress
        self._bars: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if not (line := PROGRESS.fullmatch(text)):
            self._progress.console.print(text, markup=False, emoji=False, highlight=False, soft_wrap=True)
            return
        who = line["who"] or ""
        name = who.partition(",")[0] if who.startswith("trial") else "training"
        step, last = int(line["step"]), int(line["last"])
        if name not in self._bars:
            self._bars[name] = self._progress.add_task(name, completed=step, total=last, rest=line["rest"])
        self._progress.update(self._bars[name], completed=step, total=last, rest=line["rest"])


@contextmanager
def progress_bars() -> Iterator[None]:
    console, logger = Console(stderr=True), logging.getLogger("trainshed")
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield
        return
    plain = logger.handlers
    with _TwoLines("{task.description}", BarColumn(None), MofNCompleteColumn(), console=console) as progress:
        logger.handlers = [_Bars(progress)]
        logger.handlers[0].setFormatter(plain[0].formatter)
        os.environ[BARS_VARIABLE] = "1"
        try:
            yield
        finally:
            logger.handlers = plain
            del os.environ[BARS_VARIABLE]
