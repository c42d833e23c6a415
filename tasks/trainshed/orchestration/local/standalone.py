"""Runs Airflow's services for one user, on loopback.

`airflow standalone` would also open two log servers on every interface.
"""

import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from trainshed.bundled import bundled_path
from trainshed.errors import InputError, TrainshedError
from trainshed.orchestration.local.private_airflow import private_environment
from trainshed.store import Location
from trainshed.system.processes import describe_exit, die_with_parent, kill_group, on_signals

_HOST = "127.0.0.1"
_SERVICES = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"])
_LEAVE_SECONDS = 15

log = logging.getLogger(__name__)


def _environment(dags: Path, port: int, home: Path, store: Location) -> dict[str, str]:
    settings = {
        "API__HOST": _HOST,
        "API__PORT": port,
        "API__BASE_URL": f"http://{_HOST}:{port}",
        "CORE__DAGS_FOLDER": dags,
        # Each slot is a process that idles at about 100 MB.
        "CORE__PARALLELISM": 4,
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": home / "passwords.json",
        "DAG_PROCESSOR__REFRESH_INTERVAL": 30,
        "WORKERS__EXECUTION_API_TIMEOUT": 60,
    }
    own = {"TRAINSHED_STORE": store.uri, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return private_environment(home) | own | {f"AIRFLOW__{name}": str(value) for name, value in settings.items()}


def _start(arguments: list[str], environment: dict[str, str], home: Path) -> "subprocess.Popen[bytes]":
    with (home / f"{arguments[0]}.log").open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "airflow", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )


def _end(service: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        service.wait(_LEAVE_SECONDS)
    kill_group(service.pid)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def serve(dags: Path | None, port: int, home: Path, store: Location) -> None:
    dags = (dags.expanduser() if dags else Path("dags") if Path("dags").is_dir() else bundled_path("dags")).absolute()
    if not dags.is_dir():
        raise InputError(f"{dags} is no folder. Give --dags the folder of your DAG files.")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another --port."
        ) from None
    home = home.expanduser().absolute()
    if (home / "airflow.db").exists() and not (home / "db.log").exists():
        raise InputError(f"{home} holds another Airflow's database, which this would migrate. Give another --home.")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    passwords, environment = home / "passwords.json", _environment(dags, port, home, store)
    if not passwords.exists():
        passwords.touch(0o600)
        passwords.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
    log.info("Starting Airflow with the DAGs in %s", dags)
    if status := _start(["db", "migrate"], environment, home).wait():
        raise TrainshedError(f"Setting up Airflow's database {describe_exit(status)}. See {home / 'db.log'}")
    stop, announced = threading.Event(), False
    with on_signals(stop.set), ExitStack() as stack:
        services = {arguments[0]: _start(arguments, environment, home) for arguments in _SERVICES}
        for ending in (_end, subprocess.Popen.terminate):
            for service in services.values():
                stack.callback(ending, service)
        while not stop.wait(0.5):
            for name, service in services.items():
                if service.poll() is not None:
                    raise TrainshedError(f"Airflow's {name} {describe_exit(service.returncode)}. See {home / name}.log")
            if not announced and (announced := _is_listening(port)):
                log.info("Airflow is at http://%s:%d. Sign in as admin; the password is in %s", _HOST, port, passwords)
