"""The signature `raw` encodes each column type as prepare does."""

import datetime as dt
import json
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.photographs import saved, scene
from trainshed.config.data import Typed
from trainshed.data.column_types import column_type
from trainshed.data.shards.schema import Field, Spelling
from trainshed.inference.raw.columns import RawColumn, encoded_columns
from trainshed.training.images.decoder import Decoder


class Both:
    def __init__(self, trained, dates=None, fitted=None, **declared):
        self.kind, self.spelling = column_type("data.inputs", "x", Typed(**declared)), Spelling(dates=dates)
        fit = self.kind.fit(self.kind.observe(self._arrow(trained)))
        values = fit.values | {"fitted": fit.values.get("fitted", {}) | (fitted or {})}
        self.field = Field(name="x", key="x", declared=declared, **values)
        self.prepare = self.kind.encoder(self.field, fit.file)
        column = RawColumn(self.field, self.kind, fit.file, self.spelling)
        self.graph = tf.function(lambda x: encoded_columns([column], {"x": x})["x"], [column.spec], autograph=False)

    def _arrow(self, values):
        return self.kind.cleaned(pa.array(values, from_pandas=True), self.spelling)

    def agree(self, values, atol=1e-6):
        found = self.graph(tf.constant(values, self.graph.input_signature[0].dtype))
        wanted = self.prepare(self._arrow(values))
        if self.field.encoded:
            wanted[""] = Decoder(self.field)(wanted[""])
        assert found.keys() == wanted.keys()
        for name, array in wanted.items():
            np.testing.assert_allclose(np.asarray(found[name], float), array.astype(float), 1e-6, atol, err_msg=name)


@pytest.mark.parametrize(
    "trained", [np.arange(100) / 10, np.arange(1000.0) // 7, np.ones(9), 4e7 + np.arange(1000) // 7]
)
def test_numbers_fall_into_the_same_bins_even_on_an_edge(trained):
    Both(trained.tolist(), type="number").agree([*trained.tolist(), np.nan, -5.5, 1e30, np.inf, -np.inf])


@pytest.mark.parametrize("options", [{"type": "category"}, {"type": "id"}, {"type": "id", "buckets": 7}])
def test_categories_and_ids(options):
    Both(["a", "b", "b", "Zürich", "Zürich", *["True", "01067", "1.50", "New York"] * 2], **options).agree(
        ["a", "b", "", "new", "Zürich", " a", "TRUE", "1067", "1067.0", "1.5", "NA", "New\u00a0York", "7"]
    )


def test_an_accent_is_found_in_either_spelling_and_a_vocabulary_may_be_empty():
    Both(["Zürich"], type="category").agree([unicodedata.normalize("NFD", "Zürich")])
    Both(["once"], type="id").agree(["once", ""])


@pytest.mark.parametrize("options", [{"min_count": 1}, {"lowercase": False, "min_count": 1}, {"buckets": 1000}])
def test_words(options):
    known = ["Don't stop, ΟΔΟΣ İzmir 東京 straße 3.5", "a b"]
    both = Both(known, type="text", max_length=9, **options)
    both.agree(["", " "])
    pieces = [*known[0].split(), *" \t\n\x0b\x1f\x85\xa0\u2003\u2028\u200b\u2019'.aAb東😀"]

    @settings(max_examples=60)
    @given(st.lists(st.lists(st.sampled_from(pieces), max_size=14).map("".join), min_size=1, max_size=4))
    def check(texts):
        both.agree(texts)

    check()


@pytest.mark.parametrize("separator", [None, "::"])
def test_sequences_keep_their_last_items(separator):
    both = Both(["a,b", "a::c"], type="sequence", max_length=3, separator=separator)
    both.agree(["", "a", '["a", "b"]', "a; b|x,,b , a", "[]", "a::c:: a ::x::c"])


def test_vectors():
    Both([[[1.0, 2.0]], [[3.0, 7.0]]], type="vector").agree([[[0.5, np.nan]], [[3.0, 1.0]]])
    Both([[1.0, 2.0], [3.0, 7.0]], type="vector").agree([[0.5, np.inf], [3.0, 1.0]])


def test_dates():
    both = Both(["2025-01-01", "2026-06-30 12:00"], type="datetime")
    both.agree(["", "20240229", "2024-03", "2024/3/9", "31.01.2026", "2026-01-31T23:30:00.25-02:30", "2026-01-31 8:05"])
    both.agree([f"{year}-{month}-{day}" for year in (1969, 2024, 2100) for month in range(1, 13) for day in (1, 28)])
    Both(["01/31/2026"], "month_first", type="datetime").agree(["02/03/2026", "12/31/2025 23:59"])

    @settings(max_examples=40)
    @given(st.lists(st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1)), min_size=1))
    def check(times):
        both.agree([f"{time.isoformat()}Z" for time in times])

    check()
    for wrong in ("2026-02-30", "2026-13-01", "02/03/2026", "soon"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)x holds no date.*{wrong}"):
            both.graph(tf.constant(["2026-01-01", wrong]))
    assert json.dumps(both.graph(["1767225600000"])[""].numpy().tolist()) == json.dumps(
        both.graph(["2026-01-01"])[""].numpy().tolist()
    )


def photographs():
    clear = scene(30, 40).convert("RGBA")
    clear.putalpha(scene(30, 40, 1).convert("L"))
    white = Image.new("RGBA", (20, 20), "white")
    white.putalpha(scene(20, 20).convert("L"))
    turned = [saved(scene(37, 61, n), orientation=n) for n in range(1, 9)]
    plain = [saved(scene(21, 34), "WEBP"), saved(scene(21, 34), "PNG", orientation=6), saved(clear, "WEBP")]
    plain += [saved(scene(900, 1201)), saved(scene(5, 7), "PNG"), saved(scene(33, 20).convert("L"))]
    return [*turned, *plain, saved(clear, "PNG"), saved(white, "PNG"), saved(scene(20, 30).convert("P"), "PNG"), b""]


@pytest.mark.parametrize("color", ["rgb", "grey"])
@pytest.mark.parametrize("form", ["encoded", "cropped", "stretched"])
def test_images_get_the_same_pixels(form, color):
    trained = [saved(scene(50, 50) if form == "encoded" else scene(12, 16))]
    fitted = {"whole": True, "cropped": form != "stretched"}
    both = Both(trained, fitted=fitted, type="image", size=[12, 16], color=color)
    assert both.field.encoded == (form == "encoded")
    both.agree(photographs(), atol=0)
