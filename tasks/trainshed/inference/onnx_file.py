"""Writes `model.onnx`, and checks that ONNX Runtime computes with it what the model does."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.errors import InputError
from trainshed.inference.export import signature_of_model
from trainshed.inference.export_check import difference_of, tolerance_of
from trainshed.system.extras import require_extra


def save_onnx(model: keras.Model, folder: Path, inputs: Any) -> None:
    require_extra("onnx", "export.onnx")
    import onnxruntime

    file, signature = folder / "model.onnx", signature_of_model(model)
    specs, values = tf.nest.flatten(signature), tf.nest.flatten(inputs)
    try:
        model.export(str(file), format="onnx", verbose=False, input_signature=[signature])
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        found = session.run(None, {spec.name: np.asarray(each) for spec, each in zip(specs, values, strict=True)})
        wanted = [np.asarray(each, np.float64) for each in tf.nest.flatten(model(inputs))]
        problem = difference_of([np.asarray(each, np.float64) for each in found], wanted, tolerance_of(model))
    except Exception as error:
        problem = f"{type(error).__name__}: {str(error).strip()[-500:]}"
    if problem:
        raise InputError(
            f"ONNX cannot hold this model ({problem}). Turn export.onnx off; the same run id keeps what was trained."
        )
