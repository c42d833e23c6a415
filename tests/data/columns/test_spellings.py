"""Numbers and dates as text, read by Arrow for prepare and by TensorFlow for the signature `raw`."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from trainshed.data.columns.column_type import BadValue
from trainshed.data.columns.parsing import as_numbers, as_times
from trainshed.data.columns.spellings import dates_in, numbers_in
from trainshed.data.columns.values import as_floats
from trainshed.data.shards.schema import Spelling
from trainshed.inference.raw.text_ops import GRAPH

WAYS = {"numbers": (as_numbers, numbers_in), "dates": (as_times, dates_in)}


def assert_read_as(expected, texts, kind, **spelling):
    """Alone too, since Arrow's quick casts take only a column that they can read whole."""
    (in_arrow, rules), spelling = WAYS[kind], Spelling(**spelling)
    values, misfits = rules(GRAPH, tf.constant([text or "" for text in texts]), spelling)
    assert not misfits.numpy().any()
    alone = [as_floats(in_arrow(pa.array([text], pa.string()), spelling))[0] for text in texts]
    for found in (values, as_floats(in_arrow(pa.array(texts), spelling)), alone):
        np.testing.assert_array_equal(found, [expected] * len(texts))


@pytest.mark.parametrize(
    ("decimal", "texts", "number"),
    [
        ("point", ["1234.5", " 1,234.50", "+1.2345E3", "$1,234.50", "1'234.5", "123450%"], 1234.5),
        ("comma", ["1234,5", "1.234,50", "1\u00a0234,5 \u20ac", "1,2345e+03"], 1234.5),
        (None, ["1234.5", "1234,5", "1.234,50", "1,234.50"], 1234.5),
        ("comma", ["8.500", "8500"], 8500),
        ("point", ["-.5", "\u22120.5", "-$0.50", "(0.50)", "($0.50)"], -0.5),
        ("comma", ["inf", "Infinity", "+INF", "\u221e"], np.inf),
        ("point", ["1", "True", "TRUE", "1." + "0" * 40], 1),
        ("comma", ["", "NA", "n/a", "null", "#N/A", "#DIV/0!", "?", None, "unknown"], np.nan),
    ],
)
def test_numbers(decimal, texts, number):
    assert_read_as(number, texts, "numbers", decimal=decimal, missing=("unknown",))


@pytest.mark.parametrize(
    ("order", "texts", "time"),
    [
        ("day_first", ["2026-03-04", "4.3.2026", "04/03/26", "4-Mar-26", "4th March 2026", "20260304"], (0, 0)),
        ("month_first", ["2026/3/4", "3/4/2026", "March 4, 2026", "MAR 04 2026", "4 mar 2026", "04MAR2026"], (0, 0)),
        ("year_first", ["26-03-04", "2026-Mar-04", "Wed, 4 Mar 2026"], (0, 0)),
        (None, ["4.3.26", "46085", "1772582400", "1772582400000", "20260304T000000", "20260304000000"], (0, 0)),
        ("day_first", ["2026-03-04T17:05:00", "04.03.2026 17:05", "2026-03-04 18:05:00+01:00"], (17, 5)),
        ("month_first", ["3/4/2026 5:05 PM", "2026-03-04T17:05:00.000Z", "3/4/26 5:05:00 pm"], (17, 5)),
        ("month_first", ["3/4/2026 12:00 PM", "3/4/2026 12 pm", "46085.5", "2026-03-04 07:00 -0500"], (12, 0)),
        ("month_first", ["3/4/2026 12:30 AM"], (0, 30)),
    ],
)
def test_dates(order, texts, time):
    assert_read_as(datetime(2026, 3, 4, *time, tzinfo=UTC).timestamp(), texts, "dates", dates=order)


@pytest.mark.parametrize("month", range(1, 13))
def test_each_month_by_its_name(month):
    day = datetime(2026, month, 4, tzinfo=UTC)
    assert_read_as(day.timestamp(), [f"{day:%B %d, %Y}", f"{day:%d %b %Y}", f"{day:%d-%B-%y}".upper()], "dates")


@pytest.mark.parametrize(("last_year", "year"), [(2022, 1950), (2050, 2050), (2049, 1950)])
def test_a_year_of_two_digits_lies_in_the_fitted_century(last_year, year):
    expected = datetime(year, 3, 24, tzinfo=UTC).timestamp()
    assert_read_as(expected, ["24.3.50", "3/24/50", "24 Mar 50"], "dates", last_year=last_year)


@pytest.mark.parametrize(
    ("kind", "spelling", "texts"),
    [
        ("numbers", {"decimal": "point"}, ["1", "1,5"]),
        ("numbers", {"decimal": "comma"}, ["1", "1.5"]),
        ("numbers", {"decimal": "point"}, ["1", "12 kg"]),
        ("numbers", {}, ["1.234", "1,234"]),
        ("numbers", {"decimal": "mixed"}, ["1.5", "1.234"]),
        ("dates", {"dates": "month_first"}, ["1/1/2026", "13/1/2026"]),
        ("dates", {"dates": "day_first"}, ["1/1/2026", "2026-02-30"]),
        ("dates", {"dates": "day_first"}, ["1/1/2026", "4.2.0"]),
        ("dates", {}, ["3/3/2026", "3/4/2026"]),
    ],
)
def test_a_cell_in_another_or_a_doubtful_spelling_is_refused(kind, spelling, texts):
    in_arrow, rules = WAYS[kind]
    with pytest.raises(BadValue, match=r"data\.csv\.missing") as refusal:
        in_arrow(pa.array(texts), Spelling(**spelling))
    assert refusal.value.position == 1
    assert rules(GRAPH, tf.constant(texts), Spelling(**spelling)).misfits.numpy().tolist() == [False, True]
