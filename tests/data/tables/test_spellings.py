from datetime import UTC, datetime

import pyarrow as pa
import pytest

from trainshed.data.columns.column_type import BadValue
from trainshed.data.tables.spellings import converted


@pytest.mark.parametrize(
    ("spelling", "texts", "number"),
    [
        ("point", ["1234.5", " 1,234.50", "+1.2345E3", "$1,234.50", "1'234.5", "123450%"], 1234.5),
        ("comma", ["1234,5", "1.234,50", "1\u00a0234,5 \u20ac", "1,2345e+03"], 1234.5),
        ("point", ["-.5", "\u22120.5", "-$0.50"], -0.5),
        ("comma", ["", "NA", "n/a", "null", "#N/A", "?", None], None),
    ],
)
def test_numbers(spelling, texts, number):
    assert converted(pa.array(texts), "numbers", spelling).to_pylist() == [number] * len(texts)


@pytest.mark.parametrize(
    ("spelling", "texts", "time"),
    [
        ("day_first", ["2026-03-04", "4.3.2026", "04/03/26", "4-Mar-26", "4th March 2026", "20260304"], (0, 0)),
        ("month_first", ["2026/3/4", "3/4/2026", "March 4, 2026", "MAR 04 2026", "4 mar 2026"], (0, 0)),
        ("day_first", ["2026-03-04T17:05:00", "04.03.2026 17:05", "2026-03-04 18:05:00+01:00"], (17, 5)),
        ("month_first", ["3/4/2026 5:05 PM", "2026-03-04T17:05:00.000Z", "3/4/26 5:05:00 pm"], (17, 5)),
    ],
)
def test_dates(spelling, texts, time):
    expected = datetime(2026, 3, 4, *time, tzinfo=UTC)
    assert converted(pa.array(texts), "dates", spelling).to_pylist() == [expected] * len(texts)


@pytest.mark.parametrize(
    ("kind", "spelling", "texts"),
    [
        ("numbers", "point", ["1", "1,5"]),
        ("numbers", "comma", ["1", "1.5"]),
        ("numbers", "point", ["1", "12 kg"]),
        ("dates", "month_first", ["1/1/2026", "13/1/2026"]),
        ("dates", "day_first", ["1/1/2026", "2026-02-30"]),
    ],
)
def test_a_cell_in_another_spelling_is_refused(kind, spelling, texts):
    with pytest.raises(BadValue, match=r"data\.csv\.missing") as refusal:
        converted(pa.array(texts), kind, spelling)
    assert refusal.value.position == 1
