"""From another network namespace, no port of a local run accepts a connection."""

import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.hosts import HUB, NODES, Hosts, can_make_hosts
from tests.support.projects import FaultyProject
from tests.support.scripts import ScriptProject

pytestmark = [pytest.mark.extended, pytest.mark.skipif(not can_make_hosts(), reason="needs root and iproute2")]

KNOCK = """
import socket, sys

def accepts(port):
    with socket.socket() as client:
        client.settimeout(1)
        return client.connect_ex((sys.argv[1], port)) == 0

print("open:", sorted(filter(accepts, map(int, sys.argv[2:]))))
"""
SCRIPT = """
    import tensorflow as tf

    tf.distribute.MultiWorkerMirroredStrategy()
    print("step 10/ of a script")
    time.sleep(600)
"""


def listening_ports(command):
    ports = set()
    for process in command.processes():
        with suppress(psutil.Error), open(f"/proc/{process.pid}/net/tcp") as four, open(f"{four.name}6") as six:
            rows = (line.split() for line in [*four, *six])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    return ports


@pytest.mark.parametrize("kind", ["model", "script"])
def test_no_port_of_a_local_run_accepts_a_neighbour(tmp_path, kind):
    if kind == "script":
        project = ScriptProject(tmp_path, SCRIPT)
        variables = {"TEST_NOTES": str(project.notes)}
    else:
        project = FaultyProject(tmp_path, steps=6000, sync={"shared_memory": False})
        project.ask("pace", 0.2)
        variables = {"TEST_FAULTS": str(project.faults)}
    with ExitStack() as stack:
        hosts = Hosts(stack, tmp_path / "scratch", variables)
        control = hosts.start(HUB, sys.executable, "-u", "-m", "http.server", 8000, "--directory", tmp_path / "scratch")
        run = hosts.start(HUB, sys.executable, "-m", "trainshed", "run", project.recipe, "--store", project.store)
        run.wait_for(lambda: "step 10/" in run.output and "Serving" in control.output, "training")
        ports = listening_ports(run)
        assert len(ports) > 4
        assert "open: [8000]" in hosts.start(NODES[0], sys.executable, "-c", KNOCK, HUB, *ports).finish().output
