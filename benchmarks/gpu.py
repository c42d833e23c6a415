"""Four models on one GPU in bfloat16, beside Keras's `fit` with XLA and PyTorch, eager and compiled.

trainshed reads its shards, and decodes and crops its photographs. The peers repeat one batch that lies on the device.
The time to the first step runs from the model's building, after the imports. Without a GPU the sizes are tiny, which
only shows that the part works. TRAINSHED_BENCH_TORCH may name a Python that has PyTorch.
"""

import json
import os
import sys
from pathlib import Path
from statistics import median

from benchmarks import inputs, product
from benchmarks.product import WORK, print_table, spread
from benchmarks.training import PEERS, environment
from trainshed.config.target import load_target
from trainshed.data.shards.prepared import trained_schema
from trainshed.launch.local_gpus import usable_gpus
from trainshed.runs.run import Run
from trainshed.system.worker_environment import worker_environment

_SGD = {"optimizer": {"name": "sgd", "args": {"momentum": 0.9}}, "learning_rate": 0.01}
_ADAMW = {"optimizer": {"name": "adamw"}, "learning_rate": 0.0001}
FULL = {
    "resnet": {"steps": 150, "batch": 256, "side": 224, "args": {"blocks": [3, 4, 6, 3], "width": 64, "classes": 1000}},
    "transformer": {"steps": 150, "batch": 32, "length": 512, "args": {"depth": 12, "width": 768, "heads": 12}},
    "lstm": {"steps": 4000, "batch": 20, "length": 20, "args": {"units": 200}},
    "clicks": {"steps": 1000, "batch": 4096, "rows": 10**6},
}
TINY = {
    "resnet": {"steps": 4, "batch": 4, "side": 32, "args": {"blocks": [1], "width": 4, "classes": 10}},
    "transformer": {"steps": 4, "batch": 2, "length": 8, "args": {"depth": 1, "width": 8, "heads": 2}},
    "lstm": {"steps": 4, "batch": 2, "length": 4, "args": {"units": 8}},
    "clicks": {"steps": 4, "batch": 16, "rows": 300},
}
LOOPS = ("trainshed", "Keras's fit with XLA", "PyTorch", "PyTorch, compiled")


def _recipe(name, size):
    train = {"steps": size["steps"], "batch_size": size["batch"], "precision": "mixed_bfloat16"}
    model = {"builder": f"large:{name}", "folder": Path(__file__).parent / "models", "args": size.get("args")}
    if name == "clicks":
        types = dict.fromkeys(inputs.NUMBERS, "number") | dict.fromkeys(inputs.IDS, "id")
        table = inputs.click_table(WORK / f"clicks-{size['rows']}", size["rows"])
        return {"data": {"train": table, "label": "clicked", "inputs": types, "holdout": 0}, "train": train}
    if name == "resnet":
        folder = inputs.photographs(WORK / f"photographs-{size['side']}", 8 * size["batch"], size["side"])
        image = {"type": "image", "size": size["side"], "augment": ["resized_crop", "flip"]}
        data = {"train": folder, "inputs": {"image": image}, "classes": size["args"]["classes"], "holdout": 0}
        return {"data": data, "model": model, "train": train | _SGD}
    data = {"train": inputs.zipf_text(WORK / "words.txt", 5_000_000, 12_000), "vocab_size": 10_000, "holdout": 0}
    model = {"builder": "word_lstm", "args": size["args"]} if name == "lstm" else model
    train |= {"sequence_length": size["length"]} | (_SGD if name == "lstm" else _ADAMW)
    return {"data": data, "model": model, "train": train}


def _ours(name, size):
    """Returns the figures, and the run."""
    result = product.run(product.recipe_file(name, _recipe(name, size)), {}, workers=1, pinned=False)
    run, (worker,) = Run.open(str(WORK / "store-0/runs/bench")), result["time"]["workers"]
    seconds = sum(worker["seconds"][part] for part in ("data_wait", "compute", "sync"))
    first = run.launch_times()[0].workers[0].intervals[0].start - run.outcome("train").began
    return {"step": seconds / worker["steps"], "first": first, "waiting": worker["seconds"]["data_wait"] / seconds}, run


def measure(name, size, gpus):
    """Returns each loop's seconds for a step and to the first one, and its share of time spent waiting for data."""
    ours, run = _ours(name, size)
    tables = [each.column.size for each in trained_schema(run).inputs if each.type == "id"]
    given = json.dumps(size | {"name": name, "run": run.folder.uri, "tables": tables})
    torch = os.environ.get("TRAINSHED_BENCH_TORCH") or environment("torch-gpu" if gpus else "torch") / "python"
    tuned, visible = (
        worker_environment(os.cpu_count(), gpus, str(WORK)),
        {"CUDA_VISIBLE_DEVICES": "".join(gpus) or "-1"},
    )
    commands = [([sys.executable, PEERS / "keras_gpu.py", given], tuned)]
    commands += [([torch, PEERS / "torch_gpu.py", given, mode], visible) for mode in ("eager", "compiled")]
    return dict(zip(LOOPS, [ours, *(product.figures_from(*command) for command in commands)], strict=True))


def main(rounds):
    gpus, faults = usable_gpus(load_target("local"))
    print(*faults, f"On {gpus[0]}." if gpus else "No GPU is usable, so this runs tiny models on the CPU.", sep="\n")
    rows = []
    for name, size in (FULL if gpus else TINY).items():
        found = [measure(name, size, [gpu.address for gpu in gpus[:1]]) for _ in range(rounds)]
        speeds = {loop: [size["batch"] * size.get("length", 1) / it[loop]["step"] for it in found] for loop in LOOPS}
        for loop in LOOPS:
            waiting, first = (median(it[loop].get(figure, 0) for it in found) for figure in ("waiting", "first"))
            ratio = median(speeds["trainshed"]) / median(speeds[loop])
            rows.append([name, loop, spread(speeds[loop]), f"{ratio:.2f}", f"{waiting:.1%}", f"{first:.1f}"])
    print_table(["Model", "Loop", "Samples a second", "Ours over it", "Waiting for data", "First step, s"], rows)
