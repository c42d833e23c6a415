"""Builds a recipe's model and takes one step on stand-in data: `python -m trainshed.training.check RUN NETWORK`."""

import os
import sys
import traceback
from pathlib import Path

from trainshed.data.batches import open_batches
from trainshed.data.glance import OutOfSight, stand_in_data
from trainshed.errors import InputError, StoreError
from trainshed.manifest import write_record
from trainshed.messages import Job
from trainshed.model_check import VERDICT, ModelVerdict
from trainshed.run import Run
from trainshed.training.loading import load_keras


def check(run: Run, scratch: Path, use_network: bool) -> str:
    prepared = stand_in_data(run.recipe, scratch, use_network)
    # Only now: loading TensorFlow is wasted if the data is out of sight.
    load_keras()
    from trainshed.training.assembly import assemble_job
    from trainshed.training.chief import load_callback
    from trainshed.training.devices import configure_devices
    from trainshed.training.step import Stepper
    from trainshed.training.sync import AllReduce
    from trainshed.training.team import Team

    where = {"run_uri": run.folder.uri, "prepared_uri": prepared.folder.uri, "scratch": str(scratch)}
    job = Job.model_validate(where | {"kind": "train", "lease": 0, "snapshot": None, "gpu": "none", "peers": [""]})
    configure_devices(job)
    team, assembly, recipe = Team(job), assemble_job(job), run.recipe
    for callback in recipe.train.callbacks:
        load_callback(callback)
    if recipe.features:
        assembly.parts.features([name for name in recipe.features.layers if name != recipe.features.label])
    batches = open_batches(prepared, "train", recipe, 0, 1, scratch).training(range(recipe.train.accumulate))
    _ = assembly.parts.update.variables
    stepper = Stepper(
        team, assembly.model, assembly.parts, AllReduce(team, recipe.sync), recipe, recipe.train.batch_size
    )
    stepper.take(0, batches, [0])
    # A model that cannot be saved would fail only once all the training has been paid for.
    assembly.parts.publish().save(scratch / "model.keras")
    return f"{assembly.model.count_params():,} weights; it took a step on stand-in data of its input's shape"


def main() -> None:
    run = Run.open(sys.argv[1])
    try:
        verdict = ModelVerdict(outcome="passed", message=check(run, Path(run.store.uri), sys.argv[2] == "network"))
    except (OutOfSight, StoreError, MemoryError) as reason:
        verdict = ModelVerdict(outcome="skipped", message=str(reason) or "this machine has too little memory")
    except Exception as error:
        missing = error if isinstance(error, ImportError) else error.__context__
        if isinstance(missing, ImportError) and run.recipe.requirements:
            verdict = ModelVerdict(outcome="skipped", message=f"its `requirements` are not installed here ({missing})")
        elif isinstance(error, InputError):
            verdict = ModelVerdict(outcome="refused", message=str(error))
        else:
            trace = "".join(traceback.format_exception(error, limit=-6)).rstrip()
            verdict = ModelVerdict(outcome="refused", message=f"The model fails on its first batch.\n{trace}")
    write_record(run.folder / VERDICT, verdict)
    os._exit(0)


if __name__ == "__main__":
    main()
