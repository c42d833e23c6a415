"""The time that one row of Adult takes through `load`, and through scikit-learn's boosting pipeline.

Each round gives both the same thousand test rows, which neither has been given before, one DataFrame after another.
"""

import time
from statistics import median

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks import product
from benchmarks.product import DATA, WORK, print_table, spread
from trainshed import load

_NAMES = "age workclass fnlwgt education years marital occupation relationship race sex gain loss hours country income"
_ROWS = 1000


def _milliseconds(predict, rows):
    times = []
    for row in [rows.iloc[[number]] for number in range(len(rows))]:
        began = time.perf_counter()
        predict(row)
        times.append(1000 * (time.perf_counter() - began))
    return np.percentile(times, [50, 99])


def main(rounds):
    options = {"names": _NAMES.split(), "skipinitialspace": True, "na_values": "?", "comment": "|"}
    train, test = (pd.read_csv(DATA / "adult" / name, **options) for name in ("adult.data", "adult.test"))
    train.to_csv(file := WORK / "adult.csv", index=False)
    product.run(product.recipe_file("adult", {"data": {"train": file, "label": "income"}}), {"train.steps": 100})
    texts = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    encoder = make_column_transformer((texts, make_column_selector(dtype_include=object)), remainder="passthrough")
    trees = make_pipeline(encoder, HistGradientBoostingClassifier())
    trees.fit(train.drop(columns="income"), train["income"])
    models = {"`load`": load(WORK / "store-0/runs/bench/model").predict, "scikit-learn": trees.predict_proba}
    some = [test.drop(columns="income")[n * _ROWS :][:_ROWS] for n in range(rounds)]
    found = {name: [_milliseconds(predict, rows) for rows in some] for name, predict in models.items()}
    rows = [[n, spread([e[0] for e in ms], ".2f"), f"{median(e[1] for e in ms):.2f}"] for n, ms in found.items()]
    print_table(["One row through", "Median, ms", "99th percentile, ms"], rows)
