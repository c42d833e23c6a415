"""How the default model's cost grows: a whole run on 20 and on 2,000 numbers, and training on millions of clicks."""

import numpy as np
import pandas as pd

from benchmarks import inputs, product
from benchmarks.product import WORK, print_table, spread

_ROWS = 200
# Each model takes about a minute. The earlier default, with its batch of 64, updates whole embeddings at each step.
_STEPS = {1: 200, 2: 150}


def _whole_run(width):
    table = pd.DataFrame(np.random.default_rng(0).random((_ROWS, width)).round(3)).add_prefix("c")
    table.assign(y=np.arange(_ROWS) % 2).to_csv(file := WORK / f"numbers-{width}.csv", index=False)
    recipe = product.recipe_file("numbers", {"data": {"train": file, "label": "y"}, "train": {"steps": 3}})
    return product.run(recipe, {}, fresh=True)["wall"]


def width(rounds):
    narrow, wide = ([_whole_run(columns) for _ in range(rounds)] for columns in (20, 2000))
    row = [spread(narrow, ".1f"), spread(wide, ".1f"), f"{np.median(wide) / np.median(narrow):.1f}"]
    print_table(["20 columns, s", "2,000 columns, s", "Ratio"], [row])


def clicks():
    types, rows = dict.fromkeys(inputs.NUMBERS, "number") | dict.fromkeys(inputs.IDS, "id"), []
    for count, versions in ((10**6, [2]), (10**7, [2, 1])):
        data = {"train": inputs.click_table(WORK / f"clicks-{count}", count), "label": "clicked", "inputs": types}
        recipe = product.recipe_file("clicks", {"data": data | {"holdout": 10_000}})
        for version in versions:
            settings = {"model.version": version, "train.steps": _STEPS[version]}
            result = product.run(recipe, settings, fresh=version == 2, watch_memory=True)
            speed, peak = result["samples_per_second"], result["peak"]["worker"]
            rows.append([f"{count:,}", version, f"{speed:,.0f}", f"{peak:,.0f}"])
    print_table(["Rows", "model.version", "Rows a second", "A worker's peak, MB"], rows)


def main(rounds):
    width(rounds)
    clicks()
