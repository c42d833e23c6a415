import datetime

import numpy as np
import pyarrow as pa
import pytest

from tests.support.data import encoded, pictures
from trainshed.data.tables.type_inference import LeftOut, input_type, label_type

ROWS = range(300)
PRICES = np.random.default_rng(0).choice(10**7, 300, replace=False)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("age", [n % 60 for n in ROWS], "number"),
        ("price", PRICES, "number"),
        ("fee", [f"{n},5" for n in ROWS], "number"),
        ("total", [" " if n == 7 else f"{n}.5" for n in ROWS], "number"),
        ("zip", [f"0{n % 50}" for n in ROWS], "category"),
        ("paid", [n % 2 == 0 for n in ROWS], "category"),
        ("flag", [1 if n % 2 else None for n in ROWS], "category"),
        ("plan", [["one year or more", "month to month"][n % 2] for n in ROWS], "category"),
        ("user", [f"u{n % 2000}" for n in range(5000)], "id"),
        ("review", [f"this is review {n}" for n in ROWS], "text"),
        ("day", [datetime.date(2026, 1, 1 + n % 28) for n in ROWS], "datetime"),
        ("day", [f"{1 + n % 28} Jan 2026" for n in ROWS], "datetime"),
        ("pair", [[n, 1.5] for n in ROWS], "vector"),
        ("pair", [f"[{n}, 1.5]" for n in ROWS], "vector"),
        ("seen", [list(range(n % 4)) for n in ROWS], "sequence"),
        ("photo", [f"photos/{n}.JPG" for n in ROWS], "image"),
        ("photo", [encoded(image) for image in pictures(4)[0]], "image"),
        ("row", list(ROWS), LeftOut("unique to each row")),
        ("order_id", PRICES, LeftOut("unique to each row")),
        ("customer", [f"C-{n}" for n in ROWS], LeftOut("unique to each row")),
        ("country", ["CH"] * 300, LeftOut("constant")),
        ("notes", [None] * 300, LeftOut("empty")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inputs_type(name, values, expected):
    assert input_type(name, pa.array(values)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Yes", "No"], "class"),
        ([True, False], "class"),
        (["1", "2"], "guessed_class"),
        ([0.0, 1.0], "guessed_class"),
        (["1,5", "2"], "number"),
        (list(ROWS), "number"),
        ([["a"], []], "classes"),
    ],
)
def test_a_labels_type(values, expected):
    assert label_type(pa.array(values), reads_text=True, many_are_numbers=True) == expected
