"""Our loader as the training loop reads from it: `python our_photographs.py FOLDER [PREPARED]`.

Without PREPARED, it prepares the data and prints where that lies.
"""

import json
import os
import sys
from pathlib import Path

from loader_timing import BATCH, SIDE, report

from trainshed.project.recipe_file import recipe_from
from trainshed.store import Location

# Small, so that each row of a batch comes from another shard, as it does in a large data set.
SHARD_BYTES = 3 * 2**20
STEPS = 10**6

folder = Path(sys.argv[1])
inputs = {"image": {"type": "image", "size": SIDE, "augment": ["resized_crop", "flip"]}}
data, train = {"train": str(folder / "images"), "inputs": inputs}, {"steps": STEPS, "batch_size": BATCH}
recipe = recipe_from({"name": "photographs", "data": data, "train": train}, {}, "benchmark")


def prepare():
    from pyspark import SparkContext

    from trainshed.stages.prepare.stage import prepare_data

    prepared, _ = prepare_data(SparkContext("local[2]"), recipe, Location(str(folder / "store")), SHARD_BYTES)
    print(json.dumps(prepared.folder.uri))


def deliveries(prepared_uri):
    from trainshed.data.shards.prepared import Prepared
    from trainshed.launch.protocol import Job
    from trainshed.training.devices import configure_devices
    from trainshed.training.images.batches import open_batches
    from trainshed.training.prefetcher import Prefetcher
    from trainshed.training.step_planner import StepPlanner

    cores = len(os.sched_getaffinity(0))
    configure_devices(
        Job(kind="train", run_uri="", lease=0, prepared_uri="", snapshot=None, gpu="none", peers=[""], threads=cores)
    )
    batches = open_batches(Prepared.open(Location(prepared_uri)), "train", recipe, 0, 1, folder)
    planner = StepPlanner(STEPS, None, None, None)
    prefetcher, steps = Prefetcher(batches, planner, 1, 0), range(0)
    longest = int(planner.block_steps(step_seconds=0.01, step_bytes=BATCH * SIDE * SIDE * 3))
    while True:
        steps, columns = prefetcher.take(steps.stop, longest)
        yield columns["image"]


if len(sys.argv) > 2:
    report(deliveries(sys.argv[2]))
else:
    prepare()
