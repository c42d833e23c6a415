"""Finds this machine's GPUs, and decides whether a local run uses them and with how many workers."""

import csv
import logging
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from trainshed.config.target import Target
from trainshed.errors import InputError
from trainshed.runs.run import DEFAULT_WORKERS
from trainshed.spark.java import cache_folder
from trainshed.store.records import digest_of
from trainshed.system.processes import describe_exit, die_with_parent
from trainshed.system.worker_environment import worker_environment

PRETEND_GPUS_VARIABLE = "TRAINSHED_PRETEND_GPUS"
OLDEST_DRIVER = 525
_CUDA_WHEELS = ("nvidia-cudnn-cu12", "nvidia-cuda-nvcc-cu12")
_INSTALL = "Install trainshed with the extra 'cuda', for example: pip install '.[cuda]'"
_LISTING_SECONDS, _TRIAL_SECONDS = 30, 300
_TRIAL = """
import tensorflow as tf
tf.config.set_soft_device_placement(False)
with tf.device("GPU"):
    tf.nn.conv2d(tf.ones((2, 8, 8, 8)), tf.ones((3, 3, 8, 8)), 1, "SAME").numpy()
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    """A GPU by its address in CUDA_VISIBLE_DEVICES. The rest is empty if nvidia-smi does not list it."""

    address: str
    uuid: str = ""
    name: str = ""
    driver: str = ""

    def __str__(self) -> str:
        return f"GPU {self.address}" + (f" ({self.name})" if self.name else "")


def _listed() -> list[Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=_LISTING_SECONDS, check=True)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.SubprocessError) as error:
        said = " ".join(str(getattr(error, "stdout", None) or error).split())
        log.warning("No GPU is used, because nvidia-smi fails: %s Check the NVIDIA driver.", said)
        return []
    return [Gpu(*row) for row in csv.reader(answer.stdout.splitlines(), skipinitialspace=True) if len(row) == 4]


def visible_gpus() -> list[Gpu]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES names, or else all."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return _listed()
    addresses = [each for each in dict.fromkeys(map(str.strip, chosen.split(","))) if each]
    if not addresses or addresses[0] in ("-1", "NoDevFiles"):
        return []
    listed, found = _listed(), []
    for address in addresses:
        if known := next((gpu for gpu in listed if address == gpu.address or gpu.uuid.startswith(address)), None):
            found.append(Gpu(address, known.uuid, known.name, known.driver))
        elif listed and not address.startswith("MIG-"):
            # As CUDA does, at an address that names no GPU.
            break
        else:
            found.append(Gpu(address))
    return found


def pretends() -> bool:
    """Whether workers are given their GPUs' addresses and compute on the CPU, as in a rehearsal."""
    return os.environ.get(PRETEND_GPUS_VARIABLE) == "1"


def _versions(*packages: str) -> list[str]:
    return [found.version for name in packages for found in distributions(name=name)]


def _receipt(gpu: Gpu) -> Path:
    """Returns the file that says that this TensorFlow has computed on this GPU."""
    setup = [gpu.uuid or gpu.address, gpu.driver, sys.prefix, _versions("tensorflow", *_CUDA_WHEELS)]
    return cache_folder() / "gpus" / digest_of([*setup, os.environ.get("LD_LIBRARY_PATH")])


def _fault_of(gpu: Gpu) -> str | None:
    """Returns why TensorFlow cannot use a GPU, with the remedy. Trying takes seconds, so a success is remembered."""
    if pretends() or _receipt(gpu).exists():
        return None
    if gpu.driver and int(gpu.driver.partition(".")[0]) < OLDEST_DRIVER:
        return f"its driver is {gpu.driver}. Install NVIDIA's driver {OLDEST_DRIVER} or later."
    with tempfile.TemporaryDirectory() as scratch:
        try:
            trial = subprocess.run(
                [sys.executable, "-P", "-c", _TRIAL],
                env=worker_environment(1, [gpu.address], scratch) | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TRIAL_SECONDS,
                preexec_fn=die_with_parent,
            )
        except subprocess.TimeoutExpired:
            return f"a small convolution took over {_TRIAL_SECONDS} s. See with nvidia-smi whether it is busy."
    if trial.returncode:
        said = trial.stderr.strip().rpartition("\n")[2][-200:] or f"it {describe_exit(trial.returncode)}"
        return f"a small convolution failed ({said}). Update the NVIDIA driver. {_INSTALL}"
    with suppress(OSError):
        _receipt(gpu).parent.mkdir(parents=True, exist_ok=True)
        _receipt(gpu).touch()
    return None


def usable_gpus(target: Target) -> tuple[list[Gpu], list[str]]:
    """Returns the GPUs on which a local target can compute, and a line with the remedy for each of the others."""
    gpus = [] if target.gpus is False else visible_gpus()
    if gpus and target.gpus is None and not pretends() and not all(map(_versions, _CUDA_WHEELS)):
        return [], [f"{gpu} is not used, because CUDA's libraries are missing. {_INSTALL}" for gpu in gpus if gpu.name]
    with ThreadPoolExecutor() as pool:
        faults = dict(zip(gpus, pool.map(_fault_of, gpus), strict=True))
    lines = [f"TensorFlow cannot use {gpu}: {fault}" for gpu, fault in faults.items() if fault]
    return [gpu for gpu, fault in faults.items() if not fault], lines


def placed(target: Target, workers: int | None) -> tuple[Target, int]:
    """Settles whether a run uses GPUs, and how many workers it has unless the user said."""
    if not target.is_this_machine:
        return target.model_copy(update={"gpus": bool(target.gpus)}), DEFAULT_WORKERS if workers is None else workers
    gpus, faults = usable_gpus(target)
    for line in faults:
        log.warning("%s", line)
    if workers is None:
        workers = len(gpus) or DEFAULT_WORKERS
    if 0 < len(gpus) < workers:
        shortage = f"{workers} workers need a GPU each, and this machine has {len(gpus)}"
        if target.gpus:
            raise InputError(f"{shortage}. Leave --workers out, or use a target with 'gpus: false'.")
        log.warning("%s, so they compute on the CPU. Leave --workers out to use GPUs.", shortage)
        gpus = []
    if gpus:
        log.info("The workers compute on %s.", ", ".join(map(str, gpus[:workers])))
    return target.model_copy(update={"gpus": bool(gpus or target.gpus)}), workers


def gpus_of(target: Target) -> list[str]:
    """Returns the addresses that the workers of a target that was `placed` share out."""
    gpus = visible_gpus() if target.is_this_machine and target.gpus else []
    return [gpu.address for gpu in [gpu for gpu in gpus if _receipt(gpu).exists()] or gpus]
