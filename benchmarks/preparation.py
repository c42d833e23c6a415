"""Preparing 100 MB and 1 GB against plain jobs that do the same, the memory that it takes, and start-up."""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks import inputs, product
from benchmarks.product import WORK, print_table, spread
from benchmarks.training import PEERS
from trainshed.spark.java import java_environment

VOCABULARY = 100_000
_TRAINING = {"data.test": None, "data.validation": None, "snapshots.every_minutes": 0.5}


def text(size):
    source = inputs.zipf_text(WORK / f"text-{size}.txt", size, 1_000_000)
    settings = {"data.train": source, "data.vocab_size": VOCABULARY, "train.sampled_softmax": 256, "train.steps": 100}
    return source, "ptb", _TRAINING | settings | {"model.args.units": 32, "train.learning_rate": 1}


def lmdb(size):
    """It trains on as many records as 1 GB holds, so that a worker has touched all of its share."""
    source = inputs.noisy_lmdb(WORK / f"lmdb-{size}", size // 3072, (32, 32, 3))
    settings = {"data.train": source, "model.builder": "mlp", "train.batch_size": 256, "train.steps": 1300}
    return source, "mnist", _TRAINING | settings


def timed(script, source):
    output = WORK / "plain" / "output"
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    os.sync()
    line = [sys.executable, PEERS / script, source, output]
    submit = [Path(sys.executable).with_name("spark-submit"), "--master", "local[2]"]
    if script == "plain_text.py":
        line = [*submit, PEERS / script, source, output, VOCABULARY]
    elif script == "mllib_table.py":
        line = [*submit, "--driver-memory", "12g", PEERS / script, source, output]
    variables = java_environment() | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    return product.figure_from("seconds", [(line, variables)])


def main(rounds):
    rows = []
    for kind in (text, lmdb):
        results = {}
        for size in (10**8, 10**9):
            source, recipe, settings = kind(size)
            os.sync()
            results[size] = product.run(recipe, settings, fresh=True, watch_memory=True)
        small, large = (result["seconds"]["prepare"] for result in results.values())
        if kind is text:
            ours, theirs = [large], [timed("plain_text.py", source)]
        else:
            turns = [[timed(script, source) for script in ("warm_prepare.py", "plain_lmdb.py")] for _ in range(rounds)]
            ours, theirs = zip(*turns, strict=True)
        memory = [
            f"{results[10**8]['peak'][role]:.0f} to {results[10**9]['peak'][role]:.0f}"
            for role in ("driver", "JVM", "task", "worker")
        ]
        figures = [f"{small:.1f} s", f"{large:.1f} s", spread(ours, ".1f"), spread(theirs, ".1f")]
        figures.append(f"{median(theirs) / median(ours):.1f} times")
        rows.append([kind.__name__, *figures, *memory])
    header = ["Input", "Stage, 100 MB", "Stage, 1 GB", "Ours, s", "Plain job, s", "Faster"]
    header += ["Driver, MB", "JVM, MB", "Task, MB", "Worker, MB"]
    print_table(header, rows)
    starts = [product.run("digits", {}, fresh=True) for _ in range(rounds)]
    rest = [result["wall"] - sum(result["time"]["workers"][0]["seconds"].values()) for result in starts]
    print(f"`trainshed run digits`, all but the training steps: {spread(rest, '.1f')} s\n")
