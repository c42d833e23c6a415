"""A worker's memory while rows are scored against a million items."""

import numpy as np
import pandas as pd

from benchmarks import product
from benchmarks.product import WORK, print_table

_ITEMS, _USERS, _SCORED = 10**6, 50_000, 1000


def main(rounds):
    chance = np.random.default_rng(0)
    chosen = {"train": chance.permutation(_ITEMS), "test": chance.integers(0, _ITEMS, _SCORED)}
    for split, items in chosen.items():
        pd.DataFrame({"user": chance.integers(0, _USERS, len(items)), "item": items}).to_parquet(
            WORK / f"{split}-items.parquet"
        )
    data = {split: WORK / f"{split}-items.parquet" for split in chosen}
    data |= {"holdout": 0, "label": {"item": {"type": "item", "per": "user"}}}
    result = product.run(product.recipe_file("items", {"data": data, "train": {"steps": 20}}), {}, 2, True, True)
    peaks = [f"{peak:,.0f}" for _, peak in sorted(result["peak"]["each worker"].items())]
    print_table(
        ["Peak MB of the two that train", "Of those that score, export and check the export"], [[peaks[:2], peaks[2:]]]
    )
