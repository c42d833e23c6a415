"""The two ways in which a rehearsal runs a step's `spark-submit`: on Spark's local cluster, or on a real YARN."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from trainshed.config.target import Target
from trainshed.rehearsal.aws_isolation import LOOPBACK, aws_variables
from trainshed.rehearsal.fake_cluster import Finished, Stopped
from trainshed.rehearsal.hadoop import MiniCluster, mini_cluster
from trainshed.rehearsal.node_root import ScratchRoot
from trainshed.spark.java import java_environment
from trainshed.spark.sizing import lay_out, mebibytes

_MOST_NODE_MANAGERS = 2
_FOR_DOWNLOADS = ("HTTPS_PROXY", "https_proxy", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def _with_defaults(root: ScratchRoot, settings: dict[str, str], variables: dict[str, str]) -> dict[str, str]:
    """Writes spark-defaults.conf, and returns the environment variables that make `spark-submit` use it.

    As on EMR, a step's own arguments override these defaults.
    """
    for name, value in variables.items():
        settings = settings | {f"spark.yarn.appMasterEnv.{name}": value, f"spark.executorEnv.{name}": value}
    folder = root.path / "etc" / "spark"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    return variables | {"SPARK_CONF_DIR": str(folder)}


def _settings_in(arguments: list[str]) -> dict[str, str]:
    pairs = (value.partition("=") for option, value in pairwise(arguments) if option == "--conf")
    return {key: value for key, _, value in pairs}


@dataclass(frozen=True)
class LocalCluster:
    """Runs steps on Spark's `local-cluster` master.

    Each executor is a JVM of its own, as on YARN, and the driver runs in the `spark-submit` process.
    """

    root: ScratchRoot

    @property
    def substitutions(self) -> list[str]:
        return [f"YARN and EMR's Spark: Spark {version('pyspark')} as a local-cluster, in client mode."]

    def _home(self) -> Path:
        # Workers write under SPARK_HOME, so it cannot be the installed package itself.
        spec, home = find_spec("pyspark"), self.root.path / "usr" / "lib" / "spark"
        home.mkdir(parents=True, exist_ok=True)
        for name in ("bin", "jars", "python"):
            (home / name).unlink(missing_ok=True)
            (home / name).symlink_to(Path((spec and spec.origin) or "").with_name(name))
        return home

    def submit(
        self, arguments: list[str], settings: dict[str, str], variables: dict[str, str], stopped: Stopped
    ) -> Finished:
        given, arguments = _settings_in(arguments), list(arguments)
        shape = [
            given["spark.executor.instances"],
            given["spark.executor.cores"],
            mebibytes(given["spark.executor.memory"]),
        ]
        arguments[arguments.index("--master") + 1] = f"local-cluster[{','.join(map(str, shape))}]"
        arguments[arguments.index("--deploy-mode") + 1] = "client"
        settings = settings | {"spark.ui.enabled": "false", "spark.driver.host": LOOPBACK}
        if script := given.get("spark.executor.resource.gpu.discoveryScript"):
            amount = given["spark.executor.resource.gpu.amount"]
            settings |= {
                "spark.worker.resource.gpu.amount": amount,
                "spark.worker.resource.gpu.discoveryScript": script,
            }
        home = self._home()
        machine = java_environment() | {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": LOOPBACK,
            "SPARK_LOCAL_HOSTNAME": LOOPBACK,
            "JAVA_TOOL_OPTIONS": (
                f"-Djava.io.tmpdir={self.root.path / 'tmp'} -XX:-UsePerfData -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
            ),
        }
        command = [str(home / "bin" / "spark-submit"), *arguments]
        return self.root.run(command, stopped, machine | _with_defaults(self.root, settings, variables))


@dataclass(frozen=True)
class RealYarn:
    """Runs steps on the mini cluster's YARN, and collects their containers' logs."""

    root: ScratchRoot
    cluster: MiniCluster

    @property
    def substitutions(self) -> list[str]:
        return [
            f"EMR's YARN and Spark: Apache's, with Spark {self.cluster.spark_version}, on loopback. YARN counts the "
            "profile's memory, cores and GPUs but enforces none, and reads none of its configurations."
        ]

    def submit(
        self, arguments: list[str], settings: dict[str, str], variables: dict[str, str], stopped: Stopped
    ) -> Finished:
        yarn = self.cluster.yarn
        earlier = {application.id for application in yarn.applications()}
        # A container's shell has a PATH of its own, which only the application can replace.
        variables = variables | self.root.variables(self.cluster.environment["PATH"])
        defaults = _with_defaults(self.root, settings | self.cluster.spark_settings, variables)
        finished = self.root.run(
            [str(self.cluster.spark_submit), *arguments], stopped, self.cluster.environment | defaults
        )
        logs: dict[str, str] = {}
        for application in yarn.applications():
            if application.id not in earlier:
                if stopped():
                    yarn.kill(application.id)
                logs |= {f"{application.id}/{name}": text for name, text in yarn.container_logs(application.id).items()}
        return replace(finished, containers=logs)


@contextmanager
def real_yarn(root: ScratchRoot, target: Target, workers: int) -> Iterator[RealYarn]:
    """Starts a YARN and HDFS on loopback, sized for the target.

    Its nodes offer what the profile's smallest instance type does, so executors that would not fit do not start.
    """
    layout, hardware = (
        lay_out(target, workers),
        [target.profile.hardware[kind] for kind in target.profile.instance_types],
    )
    managers = min(layout.nodes, _MOST_NODE_MANAGERS)
    nodes_each = math.ceil(layout.nodes / managers)
    variables = {name: os.environ[name] for name in _FOR_DOWNLOADS if name in os.environ}
    variables |= aws_variables(os.environ["AWS_ENDPOINT_URL"])
    with (
        TemporaryDirectory(prefix="hadoop-", dir=root.path, ignore_cleanup_errors=True) as folder,
        mini_cluster(
            Path(folder),
            spark=target.profile.spark_version,
            node_managers=managers,
            memory_mib=min(node.yarn_mib for node in hardware) * nodes_each,
            vcores=min(node.cores for node in hardware) * nodes_each,
            gpus=min(node.gpus for node in hardware) * nodes_each,
            container_environment=variables,
        ) as cluster,
    ):
        yield RealYarn(root, cluster)
