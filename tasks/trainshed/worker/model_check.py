"""Builds a recipe's model and takes one step on synthetic data.

Run as `python -m trainshed.worker.model_check RUN NETWORK`.
"""

import os
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from trainshed.data.describe import inferred_inputs
from trainshed.data.synthetic import DataUnavailable, synthetic_data
from trainshed.errors import StoreError, TrainshedError
from trainshed.launch.protocol import VERDICT, Job, ModelVerdict
from trainshed.runs.run import Run
from trainshed.store.records import write_record
from trainshed.system.extras import missing_modules
from trainshed.system.imports import import_for_good


def check(run: Run, scratch: Path, use_network: bool) -> str:
    prepared = synthetic_data(run.recipe, scratch, use_network)
    # Loaded late: importing TensorFlow is wasted if the data is unreachable.
    import_for_good("keras")
    from trainshed.inference.export_check import ExportCheck
    from trainshed.training.build import build_model
    from trainshed.training.chief import load_callback
    from trainshed.training.devices import configure_devices
    from trainshed.training.distributed.collectives import Collectives
    from trainshed.training.distributed.sync import AllReduce
    from trainshed.training.evaluator import Evaluator
    from trainshed.training.images.batches import open_batches
    from trainshed.training.step import ControlFlags, Stepper
    from trainshed.worker.export import exporting

    where = {"run_uri": run.folder.uri, "prepared_uri": prepared.folder.uri, "scratch": str(scratch)}
    job = Job.model_validate(where | {"kind": "train", "lease": 0, "snapshot": None, "gpu": "none", "peers": [""]})
    fresh_process = ExportCheck()
    configure_devices(job)
    collectives, built, recipe = Collectives(job), build_model(job), run.recipe
    for callback in recipe.train.callbacks:
        load_callback(callback)
    if recipe.features:
        built.parts.features([name for name in recipe.features.layers if name != recipe.features.label])
    split = open_batches(prepared, "train", recipe, 0, 1, scratch)
    batches = split.training(range(recipe.train.accumulate))
    changed, sync = built.step_state(run.workers), AllReduce(collectives, recipe.sync, built.parts.update.merges_rows)
    stepper = Stepper(collectives, built.model, built.parts, changed, sync, recipe, recipe.train.batch_size)
    _ = built.parts.update.variables
    stepper.take(0, batches, ControlFlags())
    if any(each.names for some in built.parts.accumulators for each in some):
        silent: Any = SimpleNamespace(during=lambda phase: nullcontext(), note_progress=lambda: None)
        Evaluator(built.parts, prepared.schema, split, silent).totals(0, 1, most=1)
    # A model that cannot be saved would fail only once all the training has been paid for.
    with_onnx = recipe.export.onnx and not missing_modules("onnx")
    with exporting(built, scratch / "model", fresh_process, recipe, with_onnx, {}):
        found = f"{built.model.count_params():,} weights; it took a step on synthetic data of its input's shape"
    return "\n".join(filter(None, [found, inferred_inputs(prepared.schema)]))


def main() -> None:
    run = Run.open(sys.argv[1])
    try:
        verdict = ModelVerdict(outcome="passed", message=check(run, Path(run.store.uri), sys.argv[2] == "network"))
    except (DataUnavailable, StoreError, MemoryError) as reason:
        verdict = ModelVerdict(outcome="skipped", message=str(reason) or "this machine has too little memory")
    except Exception as error:
        missing = error if isinstance(error, ImportError) else error.__context__
        if isinstance(missing, ImportError) and run.recipe.requirements:
            verdict = ModelVerdict(outcome="skipped", message=f"its `requirements` are not installed here ({missing})")
        elif isinstance(error, TrainshedError):
            verdict = ModelVerdict(outcome="refused", message=str(error))
        else:
            trace = "".join(traceback.format_exception(error, limit=-6)).rstrip()
            verdict = ModelVerdict(outcome="refused", message=f"The model fails on its first batch.\n{trace}")
    write_record(run.folder / VERDICT, verdict)
    os._exit(0)


if __name__ == "__main__":
    main()
