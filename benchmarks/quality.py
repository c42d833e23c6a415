"""The default model's test error on six public tables, from a one-line recipe, against CatBoost's and LightGBM's.

The error is the RMSE or the log loss of what `load` answers for all test rows. Each round takes another seed. The peers
train on all training rows, and we hold a tenth of them out.
"""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import product
from benchmarks.product import DATA, WORK, print_table
from benchmarks.training import PEERS, environment
from trainshed import load

TABLES = DATA / "tables"


def _train(table, seeds, core):
    folder, kind = TABLES / table["name"], "number" if table["kind"] == "number" else "class"
    data = {"train": folder / "train.csv", "label": {table["label"]: kind}}
    recipe = product.recipe_file(table["name"], {"data": data})
    for seed in seeds:
        product.run(recipe, {"seed": seed}, workers=1, first_core=core)
        shutil.rmtree(model := WORK / f"{table['name']}-{seed}", ignore_errors=True)
        (WORK / f"store-{core}/runs/bench/model").rename(model)


def _our_error(table, seed):
    rows = pd.read_csv(TABLES / table["name"] / "test.csv")
    answers, truth = load(WORK / f"{table['name']}-{seed}").predict(rows), rows[table["label"]]
    if table["kind"] == "number":
        return root_mean_squared_error(truth, answers["prediction"])
    return log_loss(truth, np.stack(answers["probabilities"]))


def _their_errors(table, seed):
    line = [environment("trees") / "python", PEERS / "boosted_trees.py", TABLES / table["name"], table["label"]]
    return json.loads(subprocess.check_output([*line, table["kind"], str(seed)]).splitlines()[-1])


def main(rounds):
    tables, seeds = json.loads((TABLES / "tables.json").read_text()), range(rounds)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda core: [_train(table, seeds, core) for table in tables[core::2]], (0, 1)))
    rows, ratios = [], []
    for table in tables:
        found = [_their_errors(table, seed) | {"ours": _our_error(table, seed)} for seed in seeds]
        catboost, lightgbm, ours = (fmean(each[name] for each in found) for name in ("CatBoost", "LightGBM", "ours"))
        ratios.append((lightgbm / catboost, ours / catboost))
        by_seed = ", ".join(f"{each['ours'] / catboost:.3f}" for each in found)
        rows.append([table["name"], f"{catboost:.5g}", *(f"{each:.3f}" for each in ratios[-1]), by_seed])
    rows.append(["Geometric mean", "", *(f"{geometric_mean(each):.3f}" for each in zip(*ratios, strict=True)), ""])
    print_table(["Table", "CatBoost's error", "LightGBM's over it", "Ours over it", "By seed"], rows)
