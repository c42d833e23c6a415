"""Makes a seeded table with odd names, types, spellings and gaps, and knows what each of its cells means."""

import csv
import datetime as dt
import json
import random
from dataclasses import dataclass

NAMES = [
    *("1stFlrSF", "年龄", "default", "self", "class", "class_name", "lambda", "a/b", "a_b", "x", "x:bin", "label"),
    *("image", "input0", "Größe (m²)", "price $", "user.age", "100%", "😀", "-", "it's", 'say "hi"', "a,b", "_hidden"),
    *("inputs", "training", "Возраст", "SampleID", "prediction", "{{ ds }}", "features", "row_weight"),
    *("flatten", "hidden1", "published"),
]
LABELS = {"words": ["no", "yes"], "whole": [0, 1, 2], "truth": [False, True], "amount": None}
ROWS = 90


def _with_comma(text):
    return text.translate(str.maketrans(".,", ",."))


NUMBERS = {
    "plain": lambda x: repr(x),
    "padded": lambda x: f"  {x} ",
    "exponent": lambda x: f"{x:.6e}",
    "thousands": lambda x: f"{x:,.2f}",
    "currency": lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})",
    "comma": lambda x: _with_comma(f"{x:.2f}"),
    "dotted": lambda x: _with_comma(f"{x:,.2f}"),
}
DATES = [
    *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y%m%dT%H%M%S", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"),
    *("%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"),
]
CATEGORIES = {
    "flags": [["True", "TRUE", "true"], ["False", "FALSE"]],
    "towns": [["New York", "New\u00a0York", " New York "], ["Zürich", "Zürich "], ["東京"], ["a,b;c"], ['5" disk']],
    "codes": [["007"], ["012"], ["100"], ["01067"]],
    "grades": [["7", "7.0"], ["8"], ["A"], ["b+"]],
    "long": [[str(2**62 + n)] for n in range(5)],
}
WORDS = ["Loved", "it,", "don't", "BUY", "très", "bon!", "3.5", "東京", "line\nbreak"]


@dataclass
class OddColumn:
    type: str
    cells: list
    meanings: list
    """A number, Unix seconds, or a category's number. None where the cell stands for no value."""


def _column(chance):
    kind = chance.choice(["number", "number", "whole", "datetime", "datetime", "category", "category", "text"])
    if kind == "number":
        meanings = [chance.randrange(-300_000, 900_000) / 100 for _ in range(ROWS)]
        return OddColumn(kind, list(map(chance.choice(list(NUMBERS.values())), meanings)), meanings)
    if kind == "whole":
        first = chance.choice([0, 2**24 + 1, 10**12])
        meanings = [first + chance.randrange(9) for _ in range(ROWS)]
        return OddColumn("number", [chance.choice(["{}", "{}.0"]).format(each) for each in meanings], meanings)
    if kind == "datetime":
        form = chance.choice(DATES)
        times = [dt.datetime(2019, 1, 1) + dt.timedelta(minutes=chance.randrange(10**6)) for _ in range(ROWS)]
        cells = [time.strftime(form) for time in times]
        return OddColumn(kind, cells, [dt.datetime.strptime(c, form).replace(tzinfo=dt.UTC).timestamp() for c in cells])
    if kind == "category":
        values = chance.choice(list(CATEGORIES.values()))
        meanings = [chance.randrange(len(values)) for _ in range(ROWS)]
        return OddColumn(kind, [chance.choice(values[each]) for each in meanings], meanings)
    cells = [" ".join(chance.choices(WORDS, k=chance.randint(3, 7))) for _ in range(ROWS)]
    return OddColumn(kind, cells, list(cells))


class OddTable:
    """`columns` are the inputs. The label is `y`, and the rows' ids are in `key`."""

    def __init__(self, seed, width=6):
        self.chance = chance = random.Random(seed)
        self.columns = {name: _column(chance) for name in chance.sample(NAMES, width)}
        for column in self.columns.values():
            for row in chance.sample(range(ROWS), chance.choice([0, 3, 20])):
                column.cells[row], column.meanings[row] = chance.choice(["", "", " ", "NA", "null"]), None
        classes = list(LABELS.values())[seed % len(LABELS)]
        self.labels = [chance.choice(classes) if classes else chance.uniform(1e3, 9e3) for _ in range(ROWS)]
        self.delimiter, self.is_json = chance.choice(",;\t|"), seed % 5 == 4

    @property
    def rows(self):
        cells = {name: column.cells for name, column in self.columns.items()}
        return [{"key": f"k{n}"} | {name: each[n] for name, each in cells.items()} for n in range(ROWS)]

    def write(self, stem, order=range(ROWS)):
        """Writes some rows with their labels, and returns the file."""
        every, path = self.rows, stem.with_suffix(".jsonl" if self.is_json else ".csv")
        rows = [every[n] | {"y": self.labels[n]} for n in order]
        with path.open("w", newline="", encoding="utf-8") as file:
            if self.is_json:
                file.writelines(json.dumps(row) + "\n" for row in rows)
            else:
                csv.writer(file, delimiter=self.delimiter).writerows([rows[0], *(row.values() for row in rows)])
        return path
