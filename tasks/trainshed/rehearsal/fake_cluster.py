"""A fake EMR cluster: a thread that runs the bootstrap actions, then each step in turn, and keeps EMR's states."""

import gzip
import logging
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from trainshed.emr.client import LIVE_STATES, Document
from trainshed.rehearsal.faults import Faults
from trainshed.store import Location

_TICK_SECONDS = 0.1

log = logging.getLogger(__name__)

Stopped = Callable[[], bool]


@dataclass(frozen=True)
class Finished:
    """The exit status and the output of a bootstrap action or a step."""

    status: int
    stdout: str = ""
    stderr: str = ""
    recorded: tuple[str, ...] = ()
    """The system commands that were recorded instead of run."""
    containers: dict[str, str] = field(default_factory=dict)
    """YARN's logs, by their path under `containers/`."""


class Nodes(Protocol):
    """Runs a fake cluster's bootstrap actions and steps.

    Both methods return soon after `stopped()` turns true, leaving nothing running.
    """

    def bootstrap(self, cluster_id: str, action: Document, primary: bool, stopped: Stopped) -> Finished: ...

    def run_step(self, job_flow: Document, arguments: list[str], stopped: Stopped) -> Finished: ...


def _new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(7).upper()}"


def _status(state: str) -> Document:
    return {"State": state, "StateChangeReason": {}, "Timeline": {"CreationDateTime": time.time()}}


def _ended(status: Document, state: str, **details: Document) -> Document:
    return status | {"State": state, "Timeline": status["Timeline"] | {"EndDateTime": time.time()}} | details


@dataclass
class Step:
    """A step of a fake cluster, with its status as EMR would report it."""

    config: Document
    id: str = field(default_factory=lambda: _new_id("s"))
    status: Document = field(default_factory=lambda: _status("PENDING"))

    @property
    def state(self) -> str:
        return str(self.status["State"])

    def described(self) -> Document:
        return {
            "Id": self.id,
            "Name": self.config["Name"],
            "Config": self.config["HadoopJarStep"],
            "Status": self.status,
        }

    def cancel(self) -> bool:
        if self.state not in ("PENDING", "RUNNING"):
            return False
        self.status = self.status | {"State": "CANCEL_PENDING" if self.state == "RUNNING" else "CANCELLED"}
        return True


class Cluster:
    """A fake EMR cluster, which starts its own thread when it is created."""

    def __init__(self, request: Document, nodes: Nodes, faults: Faults, minute_seconds: float) -> None:
        self.id, self.request, self.status = _new_id("j"), request, _status("STARTING")
        self.steps = [Step(config) for config in request.get("Steps", [])]
        self.lost_nodes: list[Document] = []
        self.recorded: list[str] = []
        self._nodes, self._faults, self._minute_seconds = nodes, faults, minute_seconds
        self._power_off = float("inf")
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run_lifecycle, name=self.id, daemon=True)
        self._thread.start()

    @property
    def state(self) -> str:
        return str(self.status["State"])

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    def described(self) -> Document:
        shown: Document = {
            key: self.request[key] for key in ("Name", "ReleaseLabel", "LogUri", "Tags") if key in self.request
        }
        return {"Id": self.id, "Status": self.status, **shown}

    def terminate(self, code: str = "USER_REQUEST", message: str = "Terminated by user request") -> None:
        with self._lock:
            if self.is_live:
                self.status = self.status | {
                    "State": "TERMINATING",
                    "StateChangeReason": {"Code": code, "Message": message},
                }

    def join(self) -> None:
        self._thread.join()

    def _enter(self, state: str) -> None:
        with self._lock:
            if self.is_live:
                self.status = self.status | {"State": state}

    def _is_ending(self) -> bool:
        if time.monotonic() >= self._power_off:
            self.terminate("INSTANCE_FAILURE", "The primary node was shut down.")
        return not self.is_live

    def _run_lifecycle(self) -> None:
        try:
            self._bootstrap()
            self._serve()
        except Exception as error:
            log.debug("The fake EMR's cluster failed", exc_info=True)
            self.terminate("VALIDATION_ERROR", f"The fake EMR failed: {error!r}")
        for step in self.steps:
            if step.state in ("PENDING", "RUNNING", "CANCEL_PENDING"):
                step.status = _ended(step.status, "CANCELLED")
        clean = self.status["StateChangeReason"]["Code"] in ("USER_REQUEST", "ALL_STEPS_COMPLETED")
        self.status = _ended(self.status, "TERMINATED" if clean else "TERMINATED_WITH_ERRORS")

    def _write_logs(self, folder: str, logs: dict[str, str]) -> None:
        if "LogUri" in self.request:
            for name, text in logs.items():
                file = Location.parse(self.request["LogUri"]) / self.id / folder / f"{name}.gz"
                file.write(gzip.compress(text.encode()))

    def _bootstrap(self) -> None:
        self._enter("BOOTSTRAPPING")
        for role in ("primary", "core"):
            for number, action in enumerate(self.request.get("BootstrapActions", []), 1):
                if self._is_ending():
                    return
                if self._faults.strikes("failed-bootstrap"):
                    finished = Finished(1, stderr="The rehearsal made this bootstrap action fail.")
                else:
                    finished = self._nodes.bootstrap(self.id, action, role == "primary", self._is_ending)
                self._record_commands(finished.recorded, role)
                logs = {"stdout": finished.stdout, "stderr": finished.stderr}
                self._write_logs(f"node/i-{role}/bootstrap-actions/{number}", logs)
                if finished.status:
                    message = f"On the {role} instance, bootstrap action {number} returned a non-zero return code"
                    self.terminate("BOOTSTRAP_FAILURE", message)

    def _record_commands(self, commands: tuple[str, ...], role: str) -> None:
        self.recorded += commands
        for command in commands:
            if role == "primary" and (timer := re.match(r"(?:sudo )?shutdown -h \+(\d+)", command)):
                self._power_off = time.monotonic() + int(timer[1]) * self._minute_seconds

    def _serve(self) -> None:
        idle_limit = self.request.get("AutoTerminationPolicy", {}).get("IdleTimeout", float("inf"))
        busy = time.monotonic()
        while not self._is_ending():
            if step := next((step for step in self.steps if step.state == "PENDING"), None):
                self._enter("RUNNING")
                self._run(step)
                busy = time.monotonic()
            elif not self.request["Instances"].get("KeepJobFlowAliveWhenNoSteps"):
                self.terminate("ALL_STEPS_COMPLETED", "Steps completed")
            elif time.monotonic() - busy > idle_limit / 60 * self._minute_seconds:
                self.terminate(message=f"Terminated by the auto-termination policy after {idle_limit} idle seconds")
            else:
                self._enter("WAITING")
                time.sleep(_TICK_SECONDS)

    def _run(self, step: Step) -> None:
        step.status = step.status | {"State": "RUNNING"}
        finished = self._execute(step)
        self._write_logs(f"steps/{step.id}", {"stdout": finished.stdout, "stderr": finished.stderr})
        self._write_logs("containers", finished.containers)
        if step.state == "CANCEL_PENDING" or not self.is_live:
            step.status = _ended(step.status, "CANCELLED")
        elif not finished.status:
            step.status = _ended(step.status, "COMPLETED")
        else:
            step.status = _ended(step.status, "FAILED", FailureDetails={"Reason": f"Exit status {finished.status}"})
            action = step.config.get("ActionOnFailure", "TERMINATE_CLUSTER")
            if action.startswith("TERMINATE"):
                self.terminate("STEP_FAILURE", "Shut down as step failed")
            for later in self.steps if action == "CANCEL_AND_WAIT" else ():
                later.cancel()

    def _execute(self, step: Step) -> Finished:
        stage, jar = step.config["Name"], step.config["HadoopJarStep"]
        lost_before, lose_nodes = len(self.lost_nodes), self._losses_during(step)

        def stopped() -> bool:
            lose_nodes()
            return self._is_ending() or step.state != "RUNNING" or len(self.lost_nodes) > lost_before

        if jar["Jar"] != "command-runner.jar":
            return Finished(1, stderr=f"A rehearsal runs only command-runner.jar, not {jar['Jar']}.")
        if self._faults.strikes(f"failed-{stage}"):
            return Finished(1, stderr=f"The rehearsal made the step '{stage}' fail.")
        if self._faults.strikes(f"cancelled-{stage}"):
            step.cancel()
        elif not self._faults.strikes(f"hung-{stage}"):
            return self._nodes.run_step(self.request, jar.get("Args", []), stopped)
        while not stopped():
            time.sleep(_TICK_SECONDS)
        return Finished(143)

    def _losses_during(self, step: Step) -> Callable[[], None]:
        """Returns a function to poll, which injects the fault `lost-cluster` or `lost-node`.

        The fault strikes in mid-training, once the step has finished a snapshot of its own.
        """
        if step.config["Name"] != "train" or not ("lost-cluster" in self._faults or "lost-node" in self._faults):
            return lambda: None
        # The run's URI comes just before the stage's name.
        snapshots = Location(step.config["HadoopJarStep"]["Args"][-2]) / "snapshots"

        def complete() -> set[str]:
            return {file.uri for file in snapshots.walk() if file.uri.endswith("/manifest.json")}

        before = complete()

        def lose() -> None:
            if not self.is_live or self.lost_nodes or not complete() - before:
                return
            if self._faults.strikes("lost-cluster"):
                self.terminate("INSTANCE_FAILURE", "All core nodes were reclaimed: there is no Spot capacity.")
            elif self._faults.strikes("lost-node"):
                reason = {"Code": "INSTANCE_FAILURE", "Message": "The Spot Instance was reclaimed."}
                status = _ended(_status("RUNNING"), "TERMINATED", StateChangeReason=reason)
                self.lost_nodes.append({"Id": _new_id("ci"), "Status": status})

        return lose
