"""Random 224-pixel crops of photographs from our loader, against a plain tf.data pipeline.

TRAINSHED_BENCH_PHOTOGRAPHS names another folder of JPEGs than COCO's among the public data sets.
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.product import CORES, WORK, figures_from, print_table, spread
from benchmarks.training import PEERS
from trainshed.spark.java import java_environment
from trainshed.system.worker_environment import worker_environment

_COCO = Path(__file__).resolve().parents[2] / "shared/data/coco-captions/images"
_IMAGES = 1472


def class_folders(originals):
    folder = WORK / "photographs"
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(_IMAGES):
        copy = folder / "images" / str(number % 2) / f"{number}.jpg"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(originals[number % len(originals)], copy)
    return folder


def run(script, folder, *arguments):
    """What a script's last line says."""
    line = ["taskset", "-c", ",".join(map(str, CORES)), sys.executable, PEERS / script, folder, *arguments]
    variables = worker_environment(len(CORES), [], str(WORK)) | java_environment()
    variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    return figures_from(line, variables)


def main(rounds):
    source = Path(os.environ.get("TRAINSHED_BENCH_PHOTOGRAPHS", _COCO))
    if not (originals := sorted(source.glob("*.jpg"))):
        print(f"Photographs are skipped: {source} has no JPEGs.\n")
        return
    folder = class_folders(originals)
    prepared = run("our_photographs.py", folder)
    os.sync()
    turns = [(run("our_photographs.py", folder, prepared), run("plain_photographs.py", folder)) for _ in range(rounds)]
    rates, costs = ([[turn[side][name] for turn in turns] for side in (0, 1)] for name in ("rate", "cpu_ms"))
    rows = [
        [name, spread(rate), spread(cost, ".2f"), f"{median(rate) / median(rates[1]):.2f}"]
        for name, rate, cost in zip(("Ours", "Plain tf.data"), rates, costs, strict=True)
    ]
    print_table(["Loader", "Images a second", "CPU ms an image", "Against plain"], rows)
    shutil.rmtree(folder)
