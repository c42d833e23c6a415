import numpy as np

from tests.support.days import day_rows
from tests.support.tables import prepare_table, write_table
from trainshed.data.distributions import distributions_of, drift_between


def test_only_the_columns_that_moved_have_drifted(spark, tmp_path):
    def day(seed, **changes):
        chance = np.random.default_rng(seed)
        rows = day_rows(1500, seed) | {
            "children": chance.integers(0, 3, 1500) + 0.1,
            "seen": [f"2026-0{seed}-11"] * 1500,
            "note": chance.choice(["all is well", "all is fine"], 1500),
        }
        rows |= {name: change(rows[name]) for name, change in changes.items()}
        inputs = dict.fromkeys(("usage", "age", "children"), "number") | {"town": "category", "note": "text"}
        table = write_table(tmp_path / f"{seed}.csv", rows)
        return distributions_of(
            prepare_table(spark, tmp_path, table, label="churn", inputs=inputs | {"seen": "datetime"})
        )

    before = day(1).shortened()
    assert [column.name for column in drift_between(before, day(2)) if column.drifted] == []
    later = day(
        3,
        age=lambda ages: ages * 12,
        usage=lambda usage: [None if n % 3 == 0 else each for n, each in enumerate(usage)],
        note=lambda notes: ["nothing works"] * len(notes),
        churn=lambda churn: ["yes" if n % 2 else each for n, each in enumerate(churn)],
    )
    found = {column.name: column for column in drift_between(before, later)}
    assert {name for name, column in found.items() if column.drifted} == {"age", "usage", "note", "churn"}
    medians = [np.percentile(day_rows(1500, seed)["age"], 50, method="inverted_cdf") for seed in (1, 3)]
    assert (found["age"].before, found["age"].now) == (f"median {medians[0]:.4g}", f"median {12 * medians[1]:.4g}")
    assert found["usage"].now.endswith("33% missing")
