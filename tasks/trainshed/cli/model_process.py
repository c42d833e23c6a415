"""Runs a module of `trainshed.worker` in a process of its own, since a command never imports TensorFlow."""

import subprocess
import sys
import tempfile

from trainshed.errors import InputError, TrainshedError
from trainshed.launch.worker_logs import TENSORFLOW_NOISE
from trainshed.system.extras import require_extra
from trainshed.system.logs import verbose
from trainshed.system.processes import describe_exit, die_with_parent, usable_cores
from trainshed.system.worker_environment import worker_environment


def run_with_model(module: str, purpose: str, *arguments: object) -> None:
    """Runs a worker module. If it exits with an InputError's status, raises its last line as that error."""
    require_extra("train", purpose)
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        child = subprocess.run(
            [sys.executable, "-P", "-m", f"trainshed.worker.{module}", *map(str, arguments)],
            env=worker_environment(len(usable_cores()), [], scratch),
            stderr=subprocess.PIPE,
            preexec_fn=die_with_parent,
        )
    lines = child.stderr.decode(errors="replace").splitlines()
    refusal = lines.pop() if lines and child.returncode == InputError.exit_status else None
    for line in lines:
        if verbose() or not TENSORFLOW_NOISE.match(line):
            print(line, file=sys.stderr)
    if refusal:
        raise InputError(refusal)
    if child.returncode:
        raise TrainshedError(f"{purpose} failed: its process {describe_exit(child.returncode)}.")
