from unittest import mock

import keras
import numpy as np
import pytest

from trainshed.inference.export import load_saved_model, save_model


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_a_recurrent_model_that_is_exported_beside_a_gpu_serves_on_a_cpu(tmp_path, kind):
    layers = [keras.Input((3, 2)), kind(4, return_sequences=True), keras.layers.Bidirectional(kind(2))]
    model, rows = keras.Sequential(layers), np.ones((2, 3, 2), np.float32)
    expected = model(rows)
    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True):
        save_model(model, tmp_path)
    saved, _ = load_saved_model(tmp_path)
    np.testing.assert_allclose(saved.serve(rows), expected, atol=1e-6)
