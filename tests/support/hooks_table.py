"""The table that the models in `models/parity.py` and `models/own_steps.py` train on."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_INPUTS = {"x": "vector", "words": {"type": "sequence", "max_length": 5}}


def hooks_recipe(folder, builder, **data):
    """A batch of 7 gives two workers unequal shares."""
    chance, rows = np.random.default_rng(0), 60
    x = chance.normal(size=(rows, 4))
    columns = {
        "x": x.tolist(),
        "words": [list(chance.choice(list("abcdef"), chance.integers(1, 6))) for _ in range(rows)],
        "kind": x[:, :3].argmax(axis=1),
        "dear": x[:, 0] > x[:, 3],
        "price": x.sum(axis=1),
        "tags": [[tag for tag, value in zip("pqr", row, strict=False) if value > 0] for row in x],
        "visits": chance.integers(1, 5, rows),
    }
    pq.write_table(pa.table(columns), folder / "table.parquet")
    return {
        "data": {"train": folder / "table.parquet", "inputs": _INPUTS, "label": {"kind": "class"}, "holdout": 0} | data,
        "model": {"builder": builder},
        "train": {"steps": 4, "batch_size": 7, "log_every": 1},
    }
