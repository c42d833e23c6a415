"""A whole run in the ranks of `mpirun` or `srun`."""

import threading
from collections.abc import Sequence

from trainshed.config.recipe import Recipe
from trainshed.config.target import Target
from trainshed.errors import InputError
from trainshed.launch.local_gpus import visible_gpus
from trainshed.launch.mpi import Rank, RankLauncher
from trainshed.runs.run import Run
from trainshed.stages.context import StageContext, run_stage
from trainshed.stages.evaluate import evaluate
from trainshed.stages.runner.direct_run import run_directly
from trainshed.stages.runner.spark_submit import run_stages
from trainshed.stages.train import train
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.system.processes import on_signals


def lead(rank: Rank, recipe: Recipe, store: Location, run_id: str) -> None:
    """Drives the run from rank 0, which prepares the data alone, on a local Spark that ends before training."""
    launcher, stop = RankLauncher(rank), threading.Event()

    def execute(run: Run, stages: Sequence[str], lease: Lease) -> None:
        run_stages(run, ["prepare"], lease)
        with on_signals(stop.set):
            for stage, work in (("train", train), ("evaluate", evaluate)):
                run_stage(stage, work, StageContext(launcher, run, lease, stop))

    with launcher.gathered(store, recipe.recovery.startup_seconds):
        if recipe.sweep:
            raise InputError("A sweep needs Spark to place its trials. Start it without mpirun or srun.")
        target = Target(name="mpi", kind="local", gpus=bool(visible_gpus()))
        run_directly(recipe, target, store, run_id, rank.size, execute)
