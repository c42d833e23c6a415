import pytest

from tests.support.commands import Project
from tests.support.projects import image_recipe, table_recipe, text_recipe
from trainshed.data.synthetic import DataUnavailable, synthetic_data
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.model_check import SKIP_VARIABLE, check_model


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.delenv(SKIP_VARIABLE)


def test_a_model_that_fails_on_its_first_batch_is_refused(tmp_path):
    project = Project(tmp_path, **image_recipe(tmp_path, "listeners:wrong_input"))
    with pytest.raises(InputError, match=r"(?s)fails on its first batch.*\(None, 7, 7, 1\)"):
        check_model(load_recipe(project.recipe), use_network=False)


def test_without_tensorflow_or_the_data_it_says_that_it_skipped(monkeypatch):
    assert "skipped building it, because its input's shape" in check_model(load_recipe("mnist"), use_network=True)
    monkeypatch.setattr("trainshed.stages.model_check.find_spec", lambda _: None)
    assert check_model(load_recipe("digits"), False) == "skipped building it, because TensorFlow is not installed here"


@pytest.mark.parametrize(
    ("make", "column", "shape", "classes"),
    [(image_recipe, "image", (8, 8, 1), 4), (table_recipe, "input0", (1,), 1), (text_recipe, "tokens", (None,), 100)],
)
def test_the_synthetic_data_has_the_real_shape(tmp_path, make, column, shape, classes):
    manifest = synthetic_data(load_recipe(Project(tmp_path, **make(tmp_path)).recipe), tmp_path, False).manifest
    assert (manifest.columns[column].shape, manifest.data_schema.label.column.size) == (shape, classes)


def test_a_dry_run_does_not_reach_for_s3(tmp_path):
    with pytest.raises(DataUnavailable):
        synthetic_data(load_recipe("digits", {"data.train": "s3://bucket/train_lmdb"}), tmp_path, False)


@pytest.mark.slow
def test_a_metric_that_does_not_suit_the_model_is_refused(tmp_path):
    metrics = [{"name": "f1", "args": {"positive": 9}}, "F1Score"]
    project = Project(tmp_path, **image_recipe(tmp_path, metrics=metrics))
    with pytest.raises(InputError, match="'F1Score': it gives several numbers"):
        check_model(load_recipe(project.recipe), use_network=False)
