"""A table that changes from day to day."""

import numpy as np

from tests.support.tables import write_table

TRAIN = {"steps": 60, "batch_size": 32, "learning_rate": 0.01}


def day_rows(count, seed, noise=0.0, towns=("Bern", "Chur", "Sion"), shift=0.0):
    """`churn` follows `usage` and the town Chur, but for a share of `noise` that is drawn at random."""
    chance = np.random.default_rng(seed)
    usage, town = chance.normal(size=count), chance.choice(towns, count)
    churn = np.where(chance.random(count) < noise, chance.random(count) < 0.5, usage + 2 * (town == "Chur") > 0.7)
    return {
        "id": [f"{seed}-{n}" for n in range(count)],
        "usage": usage.round(3),
        "age": (chance.normal(40 + shift, 10, count)).round(),
        "town": town,
        "churn": np.where(churn, "yes", "no"),
    }


def write_day(folder, train, test):
    return {"data.train": write_table(folder / "train.csv", train), "data.test": write_table(folder / "test.csv", test)}
