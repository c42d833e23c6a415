import datetime

import numpy as np
import pyarrow as pa
import pytest

from tests.support.data import encoded, pictures
from trainshed.data.columns.column_type import BadValue
from trainshed.data.shards.schema import Spelling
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
        ("level", [{3: "<0.1", 5: ">100", 7: "n.d.", 9: "tbd"}.get(n, f"{n}.25") for n in ROWS], "number"),
        ("profit", [f"({n}.50)" if n % 3 else f"{n}.50" for n in ROWS], "number"),
        ("count", ["007" if n == 5 else str(n % 150) for n in ROWS], "number"),
        ("ratio", ["inf" if n == 5 else f"0.{n}" for n in ROWS], "number"),
        ("year", [1960 + n for n in range(60)], "number"),
        ("children", [["0", "1", "2", "3+"][n % 4] for n in ROWS], "category"),
        ("app", [["3.10.1", "4.2.0", "4.10.12"][n % 3] for n in ROWS], "category"),
        ("os_version", [["3.1", "3.10", "4.2.11"][n % 3] for n in ROWS], "category"),
        ("tweet", [10**18 + n % 50 for n in ROWS], "category"),
        ("sold", [f"201410{1 + n % 28:02d}T000000" for n in ROWS], "datetime"),
        ("born", [f"{1 + n % 28}.{1 + n % 12}.{40 + n % 50}" for n in ROWS], "datetime"),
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
    assert input_type(name, pa.array(values), Spelling()) == expected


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
        ([[1, 0, 0], [0, 1, 1]], "flags"),
        (["[1, 0, 0]", "[0, 1, 1]"], "flags"),
        ([n % 77 for n in ROWS], "guessed_class"),
        (PRICES[:88], "number"),
        ([{1: "TBD", 2: "POA", 3: "on request"}.get(n, str(PRICES[n])) for n in ROWS], "number"),
    ],
)
def test_a_labels_type(values, expected):
    assert label_type(pa.array(values), Spelling()) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([18 + n % 60 for n in ROWS], "60 different whole numbers from 18 to 77, which may be amounts or classes"),
        ([f"masks/{n}.png" for n in range(30)], "holds images"),
        ([encoded(image) for image in pictures(4)[0]], "holds images"),
        ([["O", "B-city", "O"], ["O", "O"]], "as tags for each word do"),
        ([[0.5, 1.5], [2.5, 3.0]], "lists of fractions"),
        (["['a', 'b']", "['a']"], "holds lists"),
        ([f"the answer {n}" for n in ROWS], "300 different values in 300 rows"),
    ],
)
def test_a_label_that_is_in_doubt_is_refused(values, message):
    with pytest.raises(BadValue, match=message):
        label_type(pa.array(values), Spelling())


def test_whole_numbers_are_classes_only_where_they_plainly_are():
    counts = pa.array(np.random.default_rng(0).poisson(2, 500))
    kinds = {name: label_type(counts, Spelling(), name=name) for name in ("num_children", "DaysLate", "cover_type")}
    assert kinds == {"num_children": "number", "DaysLate": "number", "cover_type": "guessed_class"}
    for values in (counts, pa.array([3, 4, 5, 6] * 50)):
        with pytest.raises(BadValue, match="may be amounts or classes"):
            label_type(values, Spelling(), name="y")
