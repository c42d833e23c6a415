"""CatBoost's and LightGBM's test errors with their defaults: `python boosted_trees.py FOLDER LABEL KIND SEED`."""

import json
import sys

import catboost
import lightgbm
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

folder, label, kind, seed = sys.argv[1:]
rows = pd.concat({split: pd.read_csv(f"{folder}/{split}.csv") for split in ("train", "test")})
labels = rows.pop(label)
categories = [name for name in rows if rows[name].dtype.kind not in "if"]
rows[categories] = rows[categories].astype(str).astype("category")
role = "Regressor" if kind == "number" else "Classifier"
quiet = {"verbose": 0, "allow_writing_files": False}
models = {
    "CatBoost": getattr(catboost, f"CatBoost{role}")(random_seed=int(seed), cat_features=categories, **quiet),
    "LightGBM": getattr(lightgbm, f"LGBM{role}")(random_state=int(seed), verbose=-1),
}
errors = {}
for name, model in models.items():
    model.fit(rows.loc["train"], labels["train"])
    if kind == "number":
        errors[name] = root_mean_squared_error(labels["test"], model.predict(rows.loc["test"]))
    else:
        errors[name] = log_loss(labels["test"], model.predict_proba(rows.loc["test"]))
print(json.dumps(errors))
