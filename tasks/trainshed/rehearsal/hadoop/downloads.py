"""Fetches Hadoop's jars and other versions of Spark into the user's cache, once."""

import fcntl
import hashlib
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata, util
from pathlib import Path

from trainshed.errors import InputError, TrainshedError
from trainshed.spark.java import cache_folder, java_environment

# In the jars of 3.3 and 3.4, a shading mistake breaks the resource manager's REST API.
HADOOP_VERSION = "3.5.0"
SPARK_VERSIONS = {"3.5": "3.5.8", "4.0": "4.0.2", "4.1": "4.1.4"}

# Hadoop's jars shade everything but a few libraries, so this list is complete and nothing needs resolving.
_JARS = {
    f"org.apache.hadoop:hadoop-client-api:{HADOOP_VERSION}": (
        "cc59446ec9ebaceae56fdb8d8c21477766dc5d426325642151c796bec5c4e6b7"
    ),
    f"org.apache.hadoop:hadoop-client-runtime:{HADOOP_VERSION}": (
        "b7db3e60c5df1cd37c2995b3e0142e57487260706834e5325bbe0a5e683eedf1"
    ),
    f"org.apache.hadoop:hadoop-client-minicluster:{HADOOP_VERSION}": (
        "06772d24529e59939915979b3edba204d367750ef7dc5120411f35221dd4818c"
    ),
    "ch.qos.reload4j:reload4j:1.2.22": "222f90d3e69541218ef6e70547749d693bd4c1846817e5bd7949b3e28950f99f",
    "commons-logging:commons-logging:1.3.0": "66d3c980470b99b0c511dad3dfc0ae7b265ec1fb144e96bc0253a8a175fd34d9",
    "jakarta.xml.bind:jakarta.xml.bind-api:2.3.3": "c04539f472e9a6dd0c7685ea82d677282269ab8e7baca2e14500e381e0c6cec5",
    "org.bouncycastle:bcpkix-jdk18on:1.78.1": "4b48ea084e5232b9d79ebca1887b9de037b124931807cd60710748c2aee08cc9",
    "org.bouncycastle:bcprov-jdk18on:1.78.1": "add5915e6acfc6ab5836e1fd8a5e21c6488536a8c1f21f386eeb3bf280b702d7",
    "org.bouncycastle:bcutil-jdk18on:1.78.1": "d9fa56f97b0f761ce3bc8d9d74c5d7137a987bf5bd3abfe1003f9bafa45a1d2f",
    "org.slf4j:slf4j-api:1.7.36": "d3ef575e3e4979678dc01bf1dcce51021493b4d11fb7f1be8ad982877c16a1c0",
    "org.slf4j:slf4j-reload4j:1.7.36": "ae6fdd5c9547896114d5ec7fa7503733b7d2890573d3886fb548b3119c4d3f67",
}

log = logging.getLogger(__name__)


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns a folder in the cache, calling `fill` to make it if it is missing.

    The folder gets its name only once it is complete, and a lock lets several processes share one download.
    """
    folder = cache_folder().absolute() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                log.info("Fetching %s into %s. This happens once.", name, folder.parent)
                unfinished = folder.with_name(f".{name}.unfinished")
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir()
                fill(unfinished)
                unfinished.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot fill {folder}: {error}. Set TRAINSHED_CACHE to a folder with room.") from error
    return folder


def _fetch(what: str, command: Sequence[str], folder: Path, remedy: str) -> None:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        ending = "\n".join((done.stdout + done.stderr).splitlines()[-15:])
        raise TrainshedError(f"Cannot fetch {what}. {remedy}\n{ending}")


def _resolver_command(coordinates: str, folder: Path) -> list[str]:
    """Returns the command that downloads one jar, with Maven if it is installed and otherwise with Ivy.

    Maven knows the user's mirrors. Ivy ships with Spark and needs only a Java runtime.
    """
    if maven := shutil.which("mvn"):
        return [maven, "-B", "-q", "dependency:copy", f"-Dartifact={coordinates}", f"-DoutputDirectory={folder}"]
    ivy = next((spark_home("4.1") / "jars").glob("ivy-*.jar"))
    return [
        *(f"{java_environment()['JAVA_HOME']}/bin/java", "-jar", str(ivy), "-warn", "-cache", str(folder / "ivy")),
        *("-dependency", *coordinates.split(":"), "-notransitive", "-confs", "master"),
        *("-retrieve", f"{folder}/[artifact]-[revision].[ext]"),
    ]


def _fetch_jars(folder: Path) -> None:
    remedy = "Check the network. Behind a mirror or a proxy, install Maven and name it in Maven's settings.xml."
    for coordinates, sha256 in _JARS.items():
        _fetch(coordinates, _resolver_command(coordinates, folder), folder, remedy)
        jar = folder / ("-".join(coordinates.split(":")[1:]) + ".jar")
        if hashlib.sha256(jar.read_bytes()).hexdigest() != sha256:
            raise TrainshedError(
                f"{jar.name} is not the published file: its SHA-256 differs. "
                "Delete it from Maven's local repository, check your mirror, and try again."
            )
    shutil.rmtree(folder / "ivy", ignore_errors=True)


def hadoop_jars() -> list[Path]:
    """Returns the class path of the HDFS and YARN daemons, downloading its 100 MB or so on first use."""
    # Named after the list, so that a change to it is never served from an older cache.
    digest = hashlib.sha256("".join(_JARS.values()).encode()).hexdigest()[:8]
    return sorted(_cached(f"hadoop-{HADOOP_VERSION}-{digest}", _fetch_jars).glob("*.jar"))


def spark_home(version: str) -> Path:
    """Returns SPARK_HOME for "3.5" or the like: the installed pyspark if it is that version, else a cached copy."""
    if version not in SPARK_VERSIONS:
        raise InputError(f"Spark {version} cannot be rehearsed. Choose {' or '.join(SPARK_VERSIONS)}.")
    installed = util.find_spec("pyspark")
    if installed and installed.origin:
        home = Path(installed.origin).parent
        # Asked of the folder itself: PYTHONPATH may put another pyspark before the one that pip knows.
        found = metadata.distributions(name="pyspark", path=[str(home.parent)])
        if any(package.version.startswith(f"{version}.") for package in found):
            return home
    requirement = f"pyspark=={SPARK_VERSIONS[version]}"

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--no-cache-dir"]
        remedy = "Check the network, and that this environment has pip (python -m ensurepip)."
        _fetch(requirement, [*pip, "--target", str(folder), requirement], folder, remedy)

    return _cached(f"pyspark-{SPARK_VERSIONS[version]}", install) / "pyspark"
