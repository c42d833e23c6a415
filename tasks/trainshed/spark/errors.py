"""Plain errors from jobs that fail on executors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError

from trainshed import errors


def cause_of(error: BaseException) -> errors.TrainshedError:
    """Returns what went wrong in a Spark job, without the Java trace around it."""
    text = str(error)
    if ours := re.search(r"^trainshed\.errors\.(\w+): (.*)$", text, re.MULTILINE):
        kind: type[errors.TrainshedError] = getattr(errors, ours[1])
        return kind(ours[2])
    if python := re.search(r"Traceback \(most recent call last\):\n(?:  .*\n)+.*", text):
        return errors.TrainshedError(f"A Spark task failed.\n{python[0]}")
    lines = [line for line in text.splitlines() if line.strip() and not re.match(r"\s|An error occurred", line)]
    return errors.TrainshedError(f"Spark failed: {' '.join(lines[:2]).lstrip(': ')[:1000] or text[:1000]}")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except Py4JError as error:
        raise cause_of(error) from None
