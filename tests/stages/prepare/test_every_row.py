"""A prediction answers every row once, under an id that names it, whatever `data.prepare` does."""

import json

import pytest

from tests.support.commands import Project, in_process

pytestmark = pytest.mark.slow

CODE = """
from pyspark.sql import functions


def tidy(frame, training):
    frame = frame.dropna(subset=["churn"]).filter(frame.churn != "unknown")
    # These two stand for functions that no prediction can honour.
    frame = frame.filter(frame.spend < 1e6)
    frame = frame.filter(frame.spend >= 0) if training else frame
    return frame.select("town", "churn", (functions.col("spend") / 1000).alias("thousands"))


class Length:
    def encode(self, values, state):
        return [[len(value or "")] for value in values.to_pylist()]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every_row")
    (folder / "tidying.py").write_text(CODE)
    labels = ["no", "yes", "no", "yes", "", "unknown"]
    rows = [f"{'Zug' if n % 2 else 'Bern'};{n % 2 * 8}.{n:03d},5;{labels[n % 6]}\n" for n in range(120)]
    (folder / "train.csv").write_text("town;spend;churn\n" + "".join(rows).replace(";0.", ";1."))
    data = {"train": folder / "train.csv", "label": "churn", "prepare": "tidying:tidy"}
    data |= {"inputs": {"town": "tidying:Length", "thousands": "number"}}
    project = Project(folder, data=data, model={"folder": folder}, train={"steps": 60, "learning_rate": 0.01})
    project.run("a", workers=1)
    return project.folder("a")


@pytest.fixture
def predict(model, tmp_path):
    def of(text, *options, status=0):
        (tmp_path / "new.csv").write_text(text)
        arguments = [model, tmp_path / "new.csv", "--workers=1", "--output", tmp_path / "out", *options]
        output = in_process("predict", *arguments, status=status)
        lines = [line for part in sorted(tmp_path.glob("out/part-*")) for line in part.read_text().splitlines()]
        return output if status else list(map(json.loads, lines))

    return of


def test_rows_that_training_would_drop_are_answered_under_their_own_numbers(predict):
    text = "name;town;spend;churn\nAda;Zug;8.500;\n;;;\nBo;Bern;1.020;unknown\nCy;Bern;-5;no\n"
    rows = predict(text, "--keep", "name,spend")
    assert [(row["SampleID"], row["name"], row["spend"], row["prediction"]) for row in rows] == [
        ("new.csv:0", "Ada", "8.500", "yes"),
        ("new.csv:2", "Bo", "1.020", "no"),
        ("new.csv:3", "Cy", "-5", "no"),
    ]


def test_a_file_without_labels_keeps_its_ids_and_may_state_its_spelling(predict):
    rows = predict('id,town,spend\n007,Zug,"8,500"\n8,Bern,"1,020"\n', "--set", "data.csv.decimal=point")
    assert [(row["SampleID"], row["prediction"]) for row in rows] == [("007", "yes"), ("8", "no")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("town;spend\nZug;5\nZug;7.000.000\n", [], "drops 1 of the 2 rows, which would get no answer"),
        ("town;spend\nZug;5\n", ["--keep", "nmae"], "has no column 'nmae'"),
        ("town;spend\nZug;8.500\nZug;1.5\n", [], "holds '8.500', which is read as comma"),
    ],
    ids=["dropped", "no such column", "two spellings"],
)
def test_what_would_lose_or_misread_a_row_is_refused(predict, text, options, message):
    assert message in " ".join(predict(text, *options, status=2).split())


def test_two_models_with_modules_of_one_name_each_run_their_own(model, tmp_path):
    import shutil
    import zipfile

    from trainshed.api import load

    other = shutil.copytree((model / "model").local_path, tmp_path / "other")
    with zipfile.ZipFile(other / "code.zip", "w") as archive:
        archive.writestr("tidying.py", CODE.replace('len(value or "")', '7 - len(value or "")'))
    first, second = (load(folder, prepared=True) for folder in ((model / "model").local_path, other))

    def chance(loaded, town):
        return loaded.predict([{"town": town, "thousands": 4.0}]).probabilities[0][1]

    assert chance(first, "Zug") == chance(second, "Bern") != chance(first, "Bern")
