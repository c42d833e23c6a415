"""Preparing 200 rows of 250 and of 2,000 columns, whose times should be in proportion."""

from statistics import median

import numpy as np

from benchmarks.preparation import timed
from benchmarks.product import WORK, print_table, spread

ROWS = 200


def wide_table(width):
    """Seven in ten columns hold numbers, two categories, and one dates."""
    chance = np.random.default_rng(0)
    spellings = ["{:.3f}".format] * 7 + [lambda x: "abcde"[int(5 * x)]] * 2 + [lambda x: f"3/{1 + int(30 * x)}/2026"]
    lines = [[*(f"c{number}" for number in range(width)), "y"]]
    for row in range(ROWS):
        lines.append([*(spellings[n % 10](x) for n, x in enumerate(chance.random(width))), str(row % 2)])
    (file := WORK / f"columns-{width}.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    return file


def main(rounds):
    narrow, wide = ([timed("warm_prepare.py", wide_table(width)) for _ in range(rounds)] for width in (250, 2000))
    row = [spread(narrow, ".1f"), spread(wide, ".1f"), f"{median(wide) / median(narrow):.1f}"]
    print_table(["250 columns, s", "2,000 columns, s", "Ratio"], [row])
