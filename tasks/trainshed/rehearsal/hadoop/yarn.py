"""The mini cluster's applications: listing them, killing them and reading their logs."""

import getpass
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from trainshed.errors import InputError, TrainshedError

_SECONDS = 120


@dataclass(frozen=True)
class Application:
    """A YARN application, as the resource manager reports it."""

    id: str
    name: str
    state: str
    """YARN's view: ACCEPTED, RUNNING, FINISHED, FAILED, KILLED and so on."""
    final_status: str
    """The application's own verdict: SUCCEEDED, FAILED, KILLED, or UNDEFINED until it has ended."""
    diagnostics: str

    @property
    def ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED", "KILLED")


@dataclass(frozen=True)
class Yarn:
    """A client for the mini cluster's resource manager and container logs."""

    address: str
    """The `host:port` of the resource manager's web pages and REST API."""
    nodes_folder: Path

    def _call(self, method: str, path: str, body: object = None) -> Any:
        url = f"http://{self.address}/ws/v1/cluster/{path}"
        try:
            with requests.Session() as session:
                # A proxy could not reach our loopback.
                session.trust_env = False
                reply = session.request(
                    method, url, params={"user.name": getpass.getuser()}, json=body, timeout=_SECONDS
                )
            reply.raise_for_status()
            return reply.json()
        except requests.RequestException as error:
            raise TrainshedError(f"The mini cluster's resource manager did not answer: {error}") from error

    def active_nodes(self) -> int:
        return int(self._call("GET", "metrics")["clusterMetrics"]["activeNodes"])

    def applications(self) -> list[Application]:
        """Returns every application since the cluster started, oldest first."""
        found = self._call("GET", "apps")["apps"].get("app", [])
        return [
            Application(app["id"], app["name"], app["state"], app["finalStatus"], app.get("diagnostics", ""))
            for app in sorted(found, key=lambda app: int(app["id"].rsplit("_", 1)[1]))
        ]

    def application(self, application_id: str) -> Application:
        for application in self.applications():
            if application.id == application_id:
                return application
        raise InputError(f"YARN knows no application {application_id}. Take an id from applications().")

    def kill(self, application_id: str) -> None:
        """Kills an application and waits until YARN counts it as ended. Its containers go a second or two later."""
        deadline = time.monotonic() + _SECONDS
        while not self.application(application_id).ended:
            if time.monotonic() > deadline:
                raise TrainshedError(f"YARN did not kill {application_id} within {_SECONDS} seconds.")
            self._call("PUT", f"apps/{application_id}/state", {"state": "KILLED"})
            time.sleep(0.2)

    def container_logs(self, application_id: str) -> dict[str, str]:
        """Returns the application's logs so far, as `{"container_..._000001/stdout": text, ...}`.

        The first container is the driver in cluster mode. Also works after the cluster has stopped.
        """
        files = self.nodes_folder.glob(f"*/logs/{application_id}/container_*/*")
        wanted = (file for file in files if file.name in ("stdout", "stderr", "prelaunch.err"))
        return dict(sorted((f"{file.parent.name}/{file.name}", file.read_text(errors="replace")) for file in wanted))
