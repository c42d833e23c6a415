import warnings

import keras
import numpy as np

from trainshed.training.named_inputs import model_with_named_inputs


def model_of(*names):
    inputs = {name: keras.layers.InputLayer((1,), name=name) for name in names}
    difference = keras.layers.Subtract(name="default")([layer.output for layer in inputs.values()])
    return model_with_named_inputs(inputs, difference, "published")


def test_only_an_input_whose_name_is_taken_gets_another(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert [each.name for each in model_of("a", "年龄").inputs] == ["a", "年龄"]
    model_of("default", "年龄").save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert [each.name for each in model.inputs] == ["published_input0", "年龄"]
    assert model({"default": np.array([[5.0]]), "年龄": np.array([[2.0]])}).numpy().item() == 3
