"""A table's own cells give one answer through prepare, `predict`, `load`, `raw` and MLflow, whatever their batch."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.support.commands import Project
from tests.support.odd_tables import ROWS, OddTable
from tests.support.preparing import recipe_of, table_of
from tests.support.serving import assert_agree, by_command, frame_of, raw_tensors
from tests.support.tables import prepare_table, types_of
from trainshed.api import load
from trainshed.config.data import Data
from trainshed.data.shards.arrow_io import column_array
from trainshed.data.tables.given_rows import RowEncoder, given_parts
from trainshed.inference.export import load_saved_model
from trainshed.inference.predictions import Decoding
from trainshed.inference.raw.signature import RawSignature
from trainshed.training.labels.head import heads_of


def batches_of(table):
    """Lists of row numbers: all in order, all shuffled, a few, and some alone."""
    shuffled = table.chance.sample(range(ROWS), ROWS)
    return [list(range(ROWS)), shuffled, shuffled[:7], *([number] for number in shuffled[:5])]


def frames_of(table, file):
    """The file as pandas reads it: by its own guesses, and as text."""
    if table.is_json:
        return [pd.DataFrame(table.rows)]
    # pandas would round these ids to floats beside a gap, and no reader could tell them apart again.
    exact = {name: str for name, each in table.columns.items() if any(len(c) == 19 for c in each.cells)}
    return [pd.read_csv(file, sep=table.delimiter, dtype=dtype) for dtype in (exact, str)]


@pytest.mark.parametrize("seed", range(12))
def test_cells_are_encoded_by_their_meaning_on_every_way_in(spark, tmp_path, seed):
    table = OddTable(seed, width=10)
    prepared = prepare_table(spark, tmp_path, file := table.write(tmp_path / "train"), id="key")
    recipe = recipe_of({"model": {}, "data.train": file, "data.label": "y"})
    prepared = prepared.for_model(recipe)
    schema, shard = prepared.schema, table_of(prepared)
    stored = {
        name: column_array(shard, key, schema.stored_columns[key].shape) for name, key in schema.input_keys.items()
    }
    assert types_of(prepared) == {name: column.type for name, column in table.columns.items()}

    for field in schema.inputs:
        meanings, found = table.columns[field.name].meanings, stored[field.input_name()]
        if field.type == "category":
            assert len(set(zip(meanings, found.tolist(), strict=True))) == len(set(meanings)) == len(set(found))
        elif field.type != "text":
            numbers = np.array(meanings, float)
            wanted = np.nan_to_num((numbers - np.nanmean(numbers)) / np.nanstd(numbers))
            np.testing.assert_allclose(found[:, 0], wanted, atol=1e-4, err_msg=field.name)

    def check(encoded, numbers):
        for name, key in schema.input_keys.items():
            np.testing.assert_allclose(np.asarray(encoded[key], float), stored[name][numbers], atol=1e-4, err_msg=name)

    encoder, raw = (
        RowEncoder(schema, Data(train="x"), prepared.folder),
        RawSignature(prepared, recipe, Decoding(heads_of(schema, prepared.read), [], {})),
    )
    inputs, rows, frames = (
        {name: each.model_dump() for name, each in raw.inputs.items()},
        table.rows,
        frames_of(table, file),
    )
    for numbers in batches_of(table)[1:5]:
        some = [rows[number] for number in numbers]
        for given in (some, *(frame.iloc[numbers] for frame in frames)):
            check(encoder.encoded(list(given_parts(given, list(table.columns)))), numbers)
        tensors = raw_tensors(inputs, some)
        check(raw.encoded({name: tensors[each["name"]] for name, each in inputs.items()}), numbers)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=pytest.mark.slow if seed == 101 else pytest.mark.extended) for seed in range(100, 108)],
)
def test_every_served_form_gives_the_answers_that_were_scored(tmp_path, seed):
    import mlflow.pyfunc

    table = OddTable(seed, width=8)
    data = {"train": (file := table.write(tmp_path / "train")), "test": file, "label": "y", "id": "key", "holdout": 0.4}
    project = Project(tmp_path, data=data, train={"steps": 15, "batch_size": 16, "learning_rate": 0.01})
    assert "Warning:" not in project.run("odd", workers=1).output.replace("\nWarning:", "")
    folder, scores, batches = (
        (project.folder("odd") / "model").local_path,
        project.result("odd")["test"],
        batches_of(table),
    )

    shuffled = by_command(project, "odd", table.write(tmp_path / "new", batches[1]), tmp_path / "predicted")
    assert list(shuffled.SampleID) == [f"k{number}" for number in batches[1]]
    expected = shuffled.iloc[np.argsort(batches[1])]
    # Of the file that is both, only the held-out rows count as test rows.
    held = [int(key[1:]) for key in project.scored_ids("odd", "test")]
    answers, labels = expected.prediction.to_numpy()[held], np.array(table.labels)[held]
    if "rmse" in scores:
        assert np.sqrt(np.mean((answers - labels) ** 2)) == pytest.approx(scores["rmse"], rel=1e-5)
    else:
        assert type(expected.prediction.tolist()[0]) is type(table.labels[0])
        assert np.mean(answers == labels) == pytest.approx(scores["accuracy"])
        chosen = np.stack(expected.probabilities)[range(ROWS), np.unique(table.labels, return_inverse=True)[1]]
        assert -np.log(chosen[held]).mean() == pytest.approx(scores["loss"], abs=1e-5)

    loaded, pyfunc, saved = load(folder), mlflow.pyfunc.load_model(str(folder)), load_saved_model(folder)[0]
    inputs, rows, frames = json.loads((folder / "serving.json").read_text())["raw"], table.rows, frames_of(table, file)
    for numbers in batches:
        some, wanted = [rows[number] for number in numbers], expected.iloc[numbers]
        for given in (some, *(frame.iloc[numbers] for frame in frames)):
            assert_agree(loaded.predict(given), wanted)
            assert_agree(pyfunc.predict(given), wanted)
        tensors = {name: tf.constant(each) for name, each in raw_tensors(inputs, some).items()}
        assert_agree(frame_of(saved.signatures["raw"](**tensors)), wanted)
