"""The command lines of Hadoop's daemons, and their life under the supervisor.

Each daemon is its own JVM, started by its own main class as on a real cluster. Hadoop's `MiniYARNCluster` would need
a line of Java, and so a compiler, which a Java runtime lacks.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trainshed.errors import TrainshedError
from trainshed.rehearsal.hadoop.supervisor import Daemon

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
_DATANODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
_RESOURCE_MANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
_NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"


def jvm_options(scratch: Path) -> list[str]:
    """Returns the options for every JVM: a quick start, and no file in the system's temporary folder."""
    return [
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        f"-Djava.io.tmpdir={scratch / 'tmp'}",
    ]


def daemon_commands(
    scratch: Path, java_home: str, jars: Sequence[Path], node_managers: int, environment: dict[str, str]
) -> list[Daemon]:
    java = [
        f"{java_home}/bin/java",
        *jvm_options(scratch),
        *("-XX:+UseSerialGC", "-Xms64m", "-Xmx768m", "--add-opens=java.base/java.lang=ALL-UNNAMED"),
        f"-Dlog4j.configuration={(scratch / 'log4j.properties').as_uri()}",
        *("-cp", os.pathsep.join(map(str, [scratch / "conf", *jars]))),
    ]

    def daemon(name: str, *arguments: str, after: str | None = None, one_off: bool = False) -> Daemon:
        log = str(scratch / "logs" / f"{name}.log")
        return Daemon(
            name=name, command=[*java, *arguments], environment=environment, log=log, after=after, one_off=one_off
        )

    daemons = [
        daemon("format", _NAMENODE, "-format", "-nonInteractive", one_off=True),
        daemon("namenode", _NAMENODE, after="format"),
        daemon("datanode", _DATANODE, after="format"),
    ]
    if node_managers:
        daemons.append(daemon("resourcemanager", _RESOURCE_MANAGER))
    for index in range(node_managers):
        node = scratch / "nodes" / str(index)
        folders = (f"-Dyarn.nodemanager.local-dirs={node / 'local'}", f"-Dyarn.nodemanager.log-dirs={node / 'logs'}")
        daemons.append(daemon(f"nodemanager-{index}", _NODE_MANAGER, *folders, after="format"))
    return daemons


@contextmanager
def supervised(daemons: list[Daemon], scratch: Path) -> Iterator[Callable[[], None]]:
    """Yields a function that raises, with the end of its log, if a daemon has ended."""
    # In its own session, so that a signal to our process group leaves it alive to clean up.
    with subprocess.Popen(
        [sys.executable, "-P", _SUPERVISOR, str(os.getpid())],
        cwd=scratch,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout  # noqa: PT018 - narrows the types
        report = supervisor.stdout

        def check() -> None:
            if supervisor.poll() is None:
                return
            name = report.read().strip()
            if not name:
                raise TrainshedError(f"The mini cluster's supervisor ended with status {supervisor.returncode}.")
            log = scratch / "logs" / f"{name}.log"
            ending = "\n".join(log.read_text(errors="replace").splitlines()[-40:])
            raise TrainshedError(f"The mini cluster's {name} has ended. The end of {log}:\n{ending}")

        try:
            with supervisor.stdin:
                json.dump(daemons, supervisor.stdin)
            yield check
        finally:
            supervisor.terminate()
            supervisor.wait()
