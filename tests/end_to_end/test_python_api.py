import keras
import numpy as np
import pandas as pd
import pytest
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import SparkSession

from tests.support.commands import Project
from tests.support.data import pictures
from tests.support.projects import image_recipe
from trainshed.api import Training
from trainshed.errors import InputError


@pytest.mark.extended
def test_a_callers_session_trains_and_gets_features_that_mllib_takes(spark, tmp_path):
    project = Project(tmp_path, **image_recipe(tmp_path, test_records=101, steps=40))
    training = Training(SparkSession(spark), project.recipe, store=project.store.uri, run_id="api")
    assert (training.train().status, training.test()["samples"]) == ("succeeded", 101)

    frame = training.features(["hidden", "classes"])
    rows = frame.orderBy("SampleID").collect()
    images, labels = pictures(101, seed=1)
    assert [(row.SampleID, row.label) for row in rows] == [(f"{n:08d}", label) for n, label in enumerate(labels)]
    model = keras.saving.load_model(f"{training.uri}/model/model.keras")
    np.testing.assert_allclose([row.classes.toArray() for row in rows], model(images.astype(np.float32)), atol=1e-5)
    assert LogisticRegression(featuresCol="hidden", maxIter=10).fit(frame).summary.accuracy > 0.9

    with pytest.raises(InputError, match=r"no layer 'hiden'\. Did you mean 'hidden'"):
        training.features(["hiden"])
    assert frame.count() == 101


@pytest.mark.slow
def test_a_notebook_gives_a_dict_dataframes_and_a_function(spark, tmp_path):
    session, width = SparkSession(spark), 1
    frame = session.range(200).selectExpr("id", "id % 10 AS x", "3.5 * (id % 10) + 100 AS y")

    def build(spec):
        x = keras.Input(spec.inputs["x"].shape)
        return keras.Model({"x": x}, keras.layers.Dense(width)(x))

    data = {"train": frame, "inputs": {"x": "number"}, "label": "y"}
    recipe = {"data": data, "model": {"builder": build}, "train": {"epochs": 20, "learning_rate": 0.1}}
    training = Training(session, recipe, store=tmp_path, workers=1)
    rows = training.predict(pd.DataFrame({"id": ["a", "b"], "x": [2, 20]})).collect()
    assert {row.SampleID: row.prediction for row in rows} == pytest.approx({"a": 107, "b": 170}, abs=0.01)
