"""One log format for the command line, the Spark driver and the workers."""

import logging
import os
import sys

VERBOSE_VARIABLE = "TRAINSHED_VERBOSE"


def verbose() -> bool:
    return os.environ.get(VERBOSE_VARIABLE, "") not in ("", "0")


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        return prefix + super().format(record)


def log_to_stderr() -> None:
    """Sends trainshed's log to stderr, so that stdout stays free for results such as the JSON of `plan`."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PlainFormatter())
    logger = logging.getLogger("trainshed")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if verbose() else logging.INFO)
