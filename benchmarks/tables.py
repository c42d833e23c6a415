"""Preparing a click table of 1 and of 10 million rows, against MLlib's encoders."""

import os

from benchmarks import inputs, product
from benchmarks.preparation import timed
from benchmarks.product import WORK, print_table, spread


def main(rounds):
    types = dict.fromkeys(inputs.NUMBERS, "number") | dict.fromkeys(inputs.IDS, "category")
    settings = {"data.label": "clicked", "data.inputs": types, "data.test": None, "data.holdout": None}
    rows = []
    for count in (10**6, 10**7):
        source, ours, theirs = inputs.click_table(WORK / f"clicks-{count}", count), [], []
        for _ in range(rounds):
            os.sync()
            run = settings | {"data.train": source, "train.steps": 1}
            ours.append(product.run("breast-cancer", run, fresh=True, watch_memory=True))
            theirs.append(timed("mllib_table.py", source))
        memory = [f"{max(result['peak'][role] for result in ours):,.0f}" for role in ("driver", "JVM", "task")]
        seconds = [result["seconds"]["prepare"] for result in ours]
        rows.append([f"{count:,}", spread(seconds, ".1f"), spread(theirs, ".1f"), *memory])
    print_table(["Rows", "Ours, s", "MLlib, s", "Driver, MB", "JVM, MB", "Task, MB"], rows)
