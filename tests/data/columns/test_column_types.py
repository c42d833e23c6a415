"""Each type against an outside truth, fitted on several slices as Spark's tasks would."""

import datetime
import json
from decimal import Decimal
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import encoded, pictures
from trainshed.config.data import Data, Typed
from trainshed.data.column_types import check_types, column_type
from trainshed.data.columns.column_type import BadValue
from trainshed.data.columns.statistics import Counts, Moments
from trainshed.data.shards.schema import Field, Spelling
from trainshed.errors import InputError


def fitted(values, kind, role="data.inputs", **options):
    """Returns the field, and a function from a list of values to their arrays."""
    values = values if isinstance(values, pa.Array) else pa.array(values)
    column, step = column_type(role, "x", Typed(type=kind, **options)), len(values) // 3 + 1
    cells = column.cleaned(values, Spelling())
    fit = column.fit(reduce(add, (column.observe(cells.slice(n, step)) for n in range(0, len(values), step))))
    field = Field(name="x", key="x", **fit.values)
    encode = column.encoder(field, fit.file)
    return field, lambda new=values: encode(column.cleaned(pa.array(new), field.spelling))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e9, 1000), (0, 1e-7), (1e15, 64), (0, 1e300), (-3, 1e-9)])
def test_numbers_are_standardised_at_any_scale_and_offset(offset, scale):
    numbers = offset + scale * np.random.default_rng(0).normal(size=500)
    plain = (numbers - offset) / scale
    np.testing.assert_allclose(
        fitted(numbers, "number")[1]()[""][:, 0], (plain - plain.mean()) / plain.std(), atol=2e-3
    )


@given(st.lists(st.lists(st.floats(-1e6, 1e6), max_size=5), min_size=1, max_size=5).filter(any))
def test_moments_add_up_in_any_grouping(groups):
    total, numbers = reduce(add, (Moments.of(np.array(group)) for group in groups)), np.concatenate(groups)
    np.testing.assert_allclose([total.mean, total.std], [numbers.mean(), numbers.std()], atol=1e-6)


def test_counting_forgets_only_rare_values_beyond_its_limit():
    slices = ([f"rare{n}-{m}" for m in range(20_000)] + ["common"] for n in range(12))
    total = reduce(add, (Counts.of(pa.array(some), np.array([1] * 20_000 + [2]), 1000) for some in slices))
    assert sum(map(len, total.tables)) < 100_000
    assert total.commonest(1).to_pylist() == [{"value": "common", "count": 24}]


def test_a_missing_number_is_the_mean_and_has_a_bin_of_its_own():
    field, encode = fitted([1.0, None, 3.0, float("nan"), 5.0], "number")
    assert encode()[""][:, 0].tolist() == pytest.approx([-(1.5**0.5), 0, 0, 0, 1.5**0.5])
    assert encode()["bin"].tolist() == [1, 0, 2, 0, 3]
    assert encode([99.0])["bin"][0] == field.extras["bin"].size - 1


def test_whole_numbers_that_may_be_ids_also_get_an_index_each():
    _, encode = fitted(np.repeat(np.arange(1000, 1100), 5), "number")
    assert len(set(encode()["value"])) == 100
    assert encode([1000.5, None, 5.0])["value"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("seven", [7, 7.0, "7", Decimal("7.00"), b"7", [7]])
def test_a_category_is_one_index_however_its_file_types_it(seven):
    field, encode = fitted(["7", "7", "caf\xe9", None], "category")
    assert field.column.size == 4
    assert encode([seven])[""].tolist() == [2]
    assert encode(["cafe\u0301", "new", None, ""])[""].tolist() == [3, 1, 0, 0]


def test_rare_ids_count_as_unknown():
    assert fitted(["a", "b", "a", "c", "b", "a"], "id")[1]()[""].tolist() == [2, 3, 2, 1, 3, 2]
    assert fitted(["a", "b", "a", "c", "b", "a"], "id", vocab_size=1)[1]()[""].tolist() == [2, 1, 2, 1, 1, 2]


def test_hashed_ids_fall_into_kerass_buckets():
    import keras

    ids = [f"user-{n}-\xe9" * (n % 9 + 1) for n in range(300)]
    expected = keras.layers.Hashing(1001, mask_value="")([*ids, ""])
    assert fitted([*ids, None], "id", buckets=1000)[1]()[""].tolist() == expected.numpy().tolist()


def test_text_becomes_words_with_a_mask():
    field, encode = fitted(["Good, GOOD film", "good film!", None, "\u597d\u597d"], "text", max_length=3)
    assert field.column.size == 2 + len(["good", "film", "\u597d"])
    found = encode(["film is good, really", "", "\u597d"])
    assert (found[""].tolist(), found["mask"].sum(1).tolist()) == ([[3, 1, 2], [0, 0, 0], [4, 0, 0]], [3, 0, 1])


def test_a_subword_tokenizer_gives_its_own_ids(tmp_path):
    vocab = {"[UNK]": 0, "[PAD]": 1, "play": 2, "##ing": 3, "we": 4}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocab}
    document = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document | {"model": model | {"max_input_chars_per_word": 9}}))
    field, encode = fitted(["we playing", "play", None], "text", tokenizer=str(tmp_path))
    assert (field.column.size, encode()[""].tolist()) == (5, [[4, 2, 3], [2, 1, 1], [1, 1, 1]])
    assert encode()["mask"].sum(1).tolist() == [3, 1, 0]


def test_a_long_sequence_keeps_its_last_items():
    _, encode = fitted([[5, 5, 5], [5, 6, 6], [7]], "sequence", max_length=2)
    assert encode([[7, 6, 5], [], None, [8]])[""].tolist() == [[3, 2], [0, 0], [0, 0], [1, 0]]
    assert encode(['["5", "6"]', "7|5"])[""].tolist() == [[2, 3], [4, 2]]


def test_an_infinite_number_counts_as_the_most_extreme_of_training():
    found = fitted([1.0, 2.0, 9.0, float("inf")], "number")[1](["inf", "9", "-Infinity", "1"])
    for array in found.values():
        np.testing.assert_array_equal(array[::2], array[1::2])


def test_a_time_has_its_place_in_the_calendar_in_any_unit():
    times = [datetime.datetime(2026, 12, 28, 23, 30), datetime.datetime(1969, 3, 2, 0, 1), None]
    _, encode = fitted(times, "datetime")
    found = encode()
    assert [found[name].tolist() for name in ("month", "weekday", "hour")] == [[12, 3, 0], [1, 7, 0], [24, 1, 0]]
    assert found[""][:, 0].tolist() == [1, -1, 0]
    seconds = int(times[0].replace(tzinfo=datetime.UTC).timestamp())
    for unix in (seconds, seconds * 1000, seconds * 10**9):
        np.testing.assert_allclose(encode([unix])[""][0], found[""][0], atol=1e-5)


def test_vectors_keep_their_nesting_and_sparse_ones_are_filled_in():
    nested = np.random.default_rng(0).normal(5, 3, (30, 2, 3))
    field, encode = fitted(nested.tolist(), "vector")
    assert field.column.shape == (2, 3)
    np.testing.assert_allclose(encode()[""], (nested - nested.mean(0)) / nested.std(0), atol=1e-5)
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [7.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    found = fitted([sparse, None, dense], "vector", standardise=False)[1]()[""]
    assert found.tolist() == [[0, 0, 7], [0, 0, 0], [1, 2, 3]]


def test_an_image_is_its_bytes_or_its_path(tmp_path):
    images = pictures(2, (6, 5, 3))[0]
    (tmp_path / "a.png").write_bytes(encoded(images[0]))
    _, encode = fitted([*map(encoded, images), None], "image")
    np.testing.assert_array_equal(encode()[""], [*images, 0 * images[0]])
    np.testing.assert_array_equal(encode([str(tmp_path / "a.png")])[""], images[:1])


def test_labels_are_classes_in_order_sets_of_them_or_numbers():
    field, encode = fitted(["10", "9", "-1"], "class", "data.label")
    assert (field.column.names, encode()[""].tolist()) == (("-1", "9", "10"), [2, 1, 0])
    field, encode = fitted(["b, a", "", "c;a;c"], "classes", "data.label")
    assert (field.column.names, encode()[""].tolist()) == (("a", "b", "c"), [[1, 2, 0], [0, 0, 0], [1, 3, 0]])
    field, encode = fitted([1e6, 3e6], "number", "data.label")
    assert (field.column.mean, field.column.std, encode()[""].tolist()) == (2e6, 1e6, [1e6, 3e6])
    field, encode = fitted([1e6, 3e6], "number", "data.label", standardise=True)
    assert (field.fitted, encode()[""].tolist()) == ({"mean": 2e6, "std": 1e6}, [-1, 1])


@pytest.mark.parametrize(
    ("kind", "good", "bad", "message"),
    [
        ("id", [1, 2], [1.0, 2.0**60], "a float that has lost its last digits"),
        ("category", ["3.1", "3.10"], [None, 3.1], "Give the column as text"),
        ("number", [1.0, 2.0], [None, b"x"], "has the type binary"),
        ("category", ["a", "b"], [["a"], ["a", "b"]], "several values in one cell"),
        ("vector", [[1, 2], [3, 4]], [[1, 2], [3]], "has 1 values where others have 2"),
        ("datetime", [datetime.date(2026, 1, 1)] * 2, [None, 2026], "is no date"),
        ("image", [encoded(pictures(1)[0][0])], [None, b"text"], "is not an image"),
        ("image", [encoded(pictures(1)[0][0])], [None, "/absent.png"], "does not exist"),
    ],
)
def test_a_bad_value_is_refused_with_its_position(kind, good, bad, message):
    with pytest.raises(BadValue, match=message) as refusal:
        fitted(good, kind)[1](bad)
    assert refusal.value.position == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"inputs": {"x": "catgory"}}, "Did you mean 'category'"),
        ({"inputs": {"x": {"type": "id", "bucket": 5}}}, "Did you mean 'buckets'"),
        ({"inputs": {"x": {"type": "text", "tokenizer": "t.json", "vocab_size": 5}}}, "Remove 'vocab_size'"),
        ({"label": {"y": "image"}}, "there is no type 'image'"),
        ({"label": {"y": "text"}}, "'from' is missing"),
    ],
)
def test_plan_refuses_an_unknown_type_or_option(columns, message):
    with pytest.raises(InputError, match=message):
        check_types(Data.model_validate({"train": "x"} | columns))
