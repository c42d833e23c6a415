"""A worker's part of the train stage: joins the other workers, builds the model and runs the loop."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.inference.predictions import Decoding
from trainshed.inference.raw.signature import RawSignature
from trainshed.inference.served_rows import checked_rows
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import SKIP_VARIABLE, Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.system.processes import die_with_parent
from trainshed.training.build import build_model
from trainshed.training.devices import configure_devices
from trainshed.training.distributed.collectives import Collectives, shares_memory
from trainshed.training.loop import Loop

_LONGEST_TRIAL_SECONDS = 120


def _try_export(job: Job, recipe: Recipe) -> None:
    """Exports the untrained model, if its code or ONNX could make that fail once the training has been paid for.

    That takes a process of its own, since one that trains among others names its devices after them.
    """
    if not (":" in (recipe.model.builder or "") or recipe.export.onnx) or os.environ.get(SKIP_VARIABLE) == "1":
        return
    with tempfile.TemporaryDirectory(dir=job.scratch) as scratch, suppress(subprocess.TimeoutExpired):
        alone = job.model_copy(update={"scratch": scratch, "gpu": "none", "peers": [""]})
        subprocess.run(
            [sys.executable, "-P", "-m", "trainshed.worker.export", alone.model_dump_json()],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=min(_LONGEST_TRIAL_SECONDS, recipe.recovery.startup_seconds / 2),
            preexec_fn=die_with_parent,
        )
        if (refusal := Path(scratch) / "refusal").is_file():
            raise InputError(
                f"{refusal.read_text()}\nThis was found before training, by exporting the untrained model."
            )


def train(job: Job, reporter: Reporter) -> WorkerResult:
    recipe, is_first = Run.open(job.run_uri).recipe, job.rank == 0 and job.snapshot is None
    sync = recipe.sync
    if is_first:
        with reporter.during(Phase.BUILDING):
            _try_export(job, recipe)
    over_tcp = len(job.peers) > 1 and not shares_memory(job, sync.shared_memory)
    configure_devices(job, overlaps=over_tcp and sync.mode == "allreduce")
    with reporter.during(Phase.JOINING):
        # TensorFlow holds the GIL while it waits for the others, so this is the last heartbeat until they join.
        reporter.beat()
        collectives = Collectives(job, sync.shared_memory)
    # TensorFlow's server has just replaced the SIGTERM handler.
    reporter.catch_signals()
    reporter.phase = Phase.BUILDING
    built = build_model(job)
    if is_first:
        checked_rows(built.prepared, recipe, RawSignature(built.prepared, recipe, Decoding(built.all_heads, (), {})))
    loop = Loop(job, collectives, built, reporter)
    loop.restore()
    loop.run()
    return WorkerResult()
