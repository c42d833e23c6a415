"""Checks this machine and the store."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trainshed.config.target import Target
from trainshed.errors import TrainshedError
from trainshed.launch.local_gpus import usable_gpus
from trainshed.runs.findings import Finding
from trainshed.spark.java import find_java
from trainshed.store import Location
from trainshed.system.extras import require_extra

_LEAST_FREE_BYTES = 2 * 10**9


def examine_machine(target: Target, store: Location) -> Iterator[Finding]:
    extra = {"local": "local", "yarn": "spark", "emr": "airflow"}[target.kind]
    try:
        require_extra(extra, f"The target '{target.name}'")
        yield Finding("packages", "ok", f"the extra '{extra}' is installed")
    except TrainshedError as error:
        yield Finding("packages", "FAILED", str(error))
    if java := find_java():
        yield Finding("Java", "ok", str(java))
    else:
        # EMR brings its own, but a rehearsal runs here.
        remedy = "Set JAVA_HOME, or install one without root: python -m trainshed.spark.java"
        yield Finding("Java", "unknown" if target.emr else "FAILED", f"No Java 17 to 21 was found here. {remedy}")
    yield _disk("scratch disk", Path(tempfile.gettempdir()), "set TMPDIR to a larger disk")
    if store.local_path:
        yield _disk("store's disk", store.local_path, "run `trainshed clean`")
    if target.is_this_machine:
        yield from _gpus(target)
    if target.kind == "yarn":
        folder = os.environ.get("HADOOP_CONF_DIR") or os.environ.get("YARN_CONF_DIR")
        if folder and (Path(folder) / "yarn-site.xml").is_file():
            yield Finding("YARN", "ok", folder)
        else:
            yield Finding("YARN", "FAILED", "No yarn-site.xml was found. Set HADOOP_CONF_DIR to its folder.")


def _gpus(target: Target) -> Iterator[Finding]:
    gpus, faults = usable_gpus(target)
    if target.gpus and not (gpus or faults):
        faults = ["The target asks for GPUs, and nvidia-smi lists none. Check the driver and CUDA_VISIBLE_DEVICES."]
    if gpus:
        yield Finding("GPUs", "ok", ", ".join(map(str, gpus)))
    for fault in faults:
        yield Finding("GPUs", "FAILED" if target.gpus and not gpus else "skipped", fault)


def _disk(subject: str, folder: Path, remedy: str) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    text = f"{free / 1e9:,.1f} GB free at {existing}"
    if free < _LEAST_FREE_BYTES:
        return Finding(subject, "FAILED", f"Only {text}. Free some space, or {remedy}.")
    return Finding(subject, "ok", text)


def examine_store(store: Location, subject: str = "store") -> Finding:
    probe = store / f".doctor-{secrets.token_hex(4)}"
    try:
        probe.write(b"", exclusive=True)
        probe.read()
        store.children()
        probe.delete()
    except TrainshedError as error:
        return Finding(subject, "FAILED", f"{error} Create it, or name another with --store.")
    return Finding(subject, "ok", f"{store} can be written, listed and read")
