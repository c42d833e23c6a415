"""WebHDFS calls that survive a failover, a restart or a lost reply."""

import getpass
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter

from trainshed.errors import InputError
from trainshed.store.hdfs.config import namenode_urls

_PAUSES_SECONDS = (0.0, 0.25, 1.0, 2.0, 4.0, 8.0)
_TIMEOUT_SECONDS = (10, 120)
_TRANSIENT = ("StandbyException", "RetriableException", "SafeModeException", "ObserverRetryOnActiveException")

_Result = TypeVar("_Result")
_last_active: dict[tuple[str, ...], str] = {}


class Refusal(Exception):
    """Raised when HDFS answers with an error. `kind` is the name of its Java exception."""

    def __init__(self, reply: requests.Response) -> None:
        try:
            remote = reply.json()["RemoteException"]
            self.kind, message = str(remote["exception"]), str(remote.get("message") or remote["exception"])
        except (ValueError, KeyError, TypeError):
            self.kind, message = "", f"HTTP {reply.status_code} {reply.reason}"
        self.is_transient = self.kind in _TRANSIENT or reply.status_code >= 500
        # The other lines are a Java stack trace.
        super().__init__(message.partition("\n")[0].rstrip("."))


@cache
def _session(process: int) -> requests.Session:
    """Returns one HTTP session for each process, because Spark forks its workers."""
    session = requests.Session()
    # A proxy meant for the internet cannot reach a cluster's nodes.
    session.trust_env = False
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=32))
    return session


def _request(method: str, url: str, **options: Any) -> requests.Response:
    reply = _session(os.getpid()).request(
        method,
        url,
        allow_redirects=False,
        timeout=_TIMEOUT_SECONDS,
        verify=os.environ.get("REQUESTS_CA_BUNDLE") or True,
        **options,
    )
    if reply.status_code >= 400:
        with reply:
            raise Refusal(reply)
    return reply


def _user() -> str:
    try:
        # In a YARN container, getuser() gives whoever submitted the application.
        return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    except (KeyError, OSError):
        raise InputError("This process has no user name to give to HDFS. Set HADOOP_USER_NAME.") from None


def _ask(namenode: str, method: str, path: str, operation: str, **parameters: object) -> requests.Response:
    query = {"op": operation, "user.name": _user(), **parameters}
    return _request(method, f"{namenode}/webhdfs/v1{quote(path)}", params=query)


def _datanode(namenode: str, method: str, path: str, operation: str, **parameters: object) -> str:
    reply = _ask(namenode, method, path, operation, **parameters)
    if not reply.is_redirect:
        raise Refusal(reply)
    return reply.headers["Location"]


class WebHdfs:
    """A WebHDFS client that retries transient errors on each NameNode.

    Its methods raise Refusal, or the last `requests` error once the retries have run out.
    """

    def __init__(self, authority: str) -> None:
        self._namenodes = namenode_urls(authority)

    def _with_retries(self, attempt: Callable[[str], _Result]) -> _Result:
        failure: Exception
        for pause in _PAUSES_SECONDS:
            time.sleep(pause)
            for namenode in sorted(self._namenodes, key=lambda url: url != _last_active.get(self._namenodes)):
                try:
                    result = attempt(namenode)
                except (Refusal, requests.RequestException) as error:
                    if isinstance(error, Refusal) and not error.is_transient:
                        _last_active[self._namenodes] = namenode
                        raise
                    failure = error
                else:
                    _last_active[self._namenodes] = namenode
                    return result
        raise failure

    def call(self, method: str, path: str, operation: str, **parameters: object) -> Any:
        """Runs an operation that the NameNode does by itself. It may be sent more than once."""

        def attempt(namenode: str) -> Any:
            reply = _ask(namenode, method, path, operation, **parameters)
            return reply.json() if reply.content else None

        return self._with_retries(attempt)

    def open(self, path: str, start: int) -> Any:
        def attempt(namenode: str) -> Any:
            datanode = _datanode(namenode, "GET", path, "OPEN", offset=start)
            body = _request("GET", datanode, stream=True, headers={"Accept-Encoding": "identity"}).raw
            # Before version 2, urllib3 takes a connection that was cut for the end of the file.
            body.enforce_content_length = True
            return body

        return self._with_retries(attempt)

    def create(self, path: str, content: BinaryIO) -> None:
        """Writes a file. Readers see the file grow, so `path` must be a temporary name."""

        def attempt(namenode: str) -> None:
            content.seek(0)
            datanode = _datanode(namenode, "PUT", path, "CREATE", overwrite="true")
            _request("PUT", datanode, data=content, headers={"Content-Type": "application/octet-stream"})

        self._with_retries(attempt)
