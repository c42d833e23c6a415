"""Hears of a Spot interruption from the node's metadata service, two minutes before the instance is taken."""

import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

MOCK_PORT_VARIABLE = "TRAINSHED_NOTICE_PORT"
"""A port on loopback that answers in place of the metadata service."""
TOKEN_PATH, NOTICE_PATH = "/latest/api/token", "/latest/meta-data/spot/instance-action"
_METADATA_SERVICE = ("169.254.169.254", 80)
_ONLY_ON_EMR = Path("/mnt/var/lib/info/job-flow.json")
# Spark leaves the node 20 seconds after the notice.
_POLL_SECONDS = 1.0


def notice_service() -> tuple[str, int] | None:
    """Returns the address to ask. Only a real EMR node gets that of the metadata service."""
    if port := os.environ.get(MOCK_PORT_VARIABLE):
        return "127.0.0.1", int(port)
    disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return _METADATA_SERVICE if _ONLY_ON_EMR.is_file() and not disabled else None


def _ask(service: tuple[str, int], method: str, path: str, headers: dict[str, str]) -> str | None:
    # http.client, since a proxy in the environment must not be asked in the node's place.
    with suppress(OSError, HTTPException), closing(HTTPConnection(*service, timeout=2)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else None
    return None


def await_notice(service: tuple[str, int], over: threading.Event, on_notice: Callable[[], None]) -> None:
    while not over.is_set():
        token = _ask(service, "PUT", TOKEN_PATH, {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        if token and _ask(service, "GET", NOTICE_PATH, {"X-aws-ec2-metadata-token": token}):
            on_notice()
            return
        over.wait(_POLL_SECONDS)
