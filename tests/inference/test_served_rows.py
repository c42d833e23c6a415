"""The guard that holds `load` and `raw` to the prepared rows."""

import pytest
import tensorflow as tf

from tests.support.preparing import recipe_of
from tests.support.tables import prepare_table, write_table
from trainshed.errors import TrainshedError
from trainshed.inference.predictions import Decoding
from trainshed.inference.raw.columns import ENCODERS
from trainshed.inference.raw.signature import RawSignature
from trainshed.inference.served_rows import checked_rows
from trainshed.training.labels.head import heads_of


@pytest.fixture
def check(spark, tmp_path):
    towns = ["Bern", "Zug"] * 200
    towns[333] = "ZUG!"
    file = write_table(tmp_path / "train.csv", {"size": [n % 9 for n in range(400)], "town": towns, "y": [0, 1] * 200})
    recipe = recipe_of({"model": {}, "data.train": file, "data.label": "y"})
    prepared = prepare_table(spark, tmp_path, file).for_model(recipe)
    return lambda: checked_rows(
        prepared, recipe, RawSignature(prepared, recipe, Decoding(heads_of(prepared.schema, prepared.read), (), {}))
    )


def test_a_served_form_that_misreads_one_rare_cell_fails_with_its_column(check, monkeypatch):
    assert {"size": "0", "town": "ZUG!"} in check().dicts
    right = ENCODERS["category"]
    monkeypatch.setitem(ENCODERS, "category", lambda own, given: right(own, tf.strings.regex_replace(given, "!", "")))
    with pytest.raises(TrainshedError, match=r"`raw` reads the column 'town' otherwise .* 'ZUG!'"):
        check()


def test_a_reader_that_changes_cells_before_their_type_sees_them_is_caught(check, monkeypatch):
    monkeypatch.setattr("trainshed.data.tables.given_rows._plain", lambda cell: cell.replace("8", "7"))
    with pytest.raises(TrainshedError, match="`load` reads the column 'size' otherwise"):
        check()
