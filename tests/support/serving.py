"""Asks each served form of a model, as a program that knows nothing of trainshed would."""

import base64
import json
import pickle
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import requests

from tests.support.commands import Command, in_process

_PLAIN_TENSORFLOW = """
import pickle, sys
sys.modules["trainshed"] = sys.modules["keras"] = sys.modules["tensorflow_text"] = None
import tensorflow as tf

answers = []
for folder, columns in pickle.load(open(sys.argv[1], "rb")):
    model = tf.saved_model.load(folder + "/saved_model")
    raw = model.signatures["raw"]
    outputs = raw(**{name: tf.constant(values) for name, values in columns.items()})
    answers.append({name: tensor.numpy() for name, tensor in outputs.items()})
pickle.dump(answers, open(sys.argv[1], "wb"))
"""


def by_command(project, run_id, source, folder):
    where = ["--store", project.store, "--workers", 1, "--format", "parquet", "--output", folder]
    in_process("predict", run_id, source, *where)
    return pq.read_table(folder).to_pandas()


def tensors_of(rows):
    def tensor(values):
        present = next(value for value in values if value is not None)
        if isinstance(present, str | bytes):
            return [value or "" for value in values]
        return np.array([np.nan if value is None else value for value in values], np.float32)

    return {name: tensor([row[name] for row in rows]) for name in rows[0]}


def raw_tensors(inputs, rows):
    """A CSV file's cells for `raw`, as a caller who has read `serving.json` gives them: text stays as it is written."""

    def tensor(cells, dtype):
        if dtype == "string":
            return np.array(cells, object)
        return np.array(["nan" if cell.strip() in ("", "NA", "null") else cell for cell in cells]).astype(dtype)

    return {each["name"]: tensor([row[name] for row in rows], each["dtype"]) for name, each in inputs.items()}


def by_plain_tensorflow(requests_, folder):
    """Takes pairs of a model's folder and its tensors. The process can import neither trainshed nor Keras."""
    (file := folder / "raw.pickle").write_bytes(pickle.dumps([(str(model), given) for model, given in requests_]))
    Command("-c", _PLAIN_TENSORFLOW, file, program=[sys.executable]).finish()
    return [frame_of(answer) for answer in pickle.loads(file.read_bytes())]


def raw_answers(model, rows):
    """What the signature `raw` says to a DataFrame whose columns have plain names."""
    import tensorflow as tf

    saved = tf.saved_model.load(str(model / "saved_model"))
    specs = saved.signatures["raw"].structured_input_signature[1]
    given = {name: tf.constant(rows[name].to_numpy(spec.dtype.as_numpy_dtype)) for name, spec in specs.items()}
    return frame_of(saved.signatures["raw"](**given))


def frame_of(outputs):
    arrays = {name: np.asarray(each) for name, each in outputs.items()}
    return pd.DataFrame({name: [v.decode() for v in a] if a.dtype == object else list(a) for name, a in arrays.items()})


@contextmanager
def mlflow_server(model):
    """Gives a function that posts rows and returns the reply."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, programs = f"http://127.0.0.1:{port}", Path(sys.executable).parent
    arguments = ["models", "serve", "-m", model, "--host", "127.0.0.1", "--port", port, "--env-manager", "local"]
    env = {"PATH": f"{programs}:/usr/bin:/bin", "MLFLOW_DISABLE_TELEMETRY": "true"}

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"{address}/ping").ok
        return time.sleep(0.3)

    def post(rows):
        body = json.dumps({"dataframe_records": rows}, default=lambda file: base64.b64encode(file).decode())
        return requests.post(f"{address}/invocations", body, headers={"Content-Type": "application/json"})

    with Command(*arguments, program=[programs / "mlflow"], env=env) as server:
        server.wait_for(is_up, "MLflow's server")
        yield post


def assert_agree(found, expected):
    assert len(found) == len(expected)
    assert set(found) - {"SampleID"}
    for name in set(found) - {"SampleID"}:
        values = list(expected[name])
        if np.asarray(values[0]).dtype.kind == "f":
            np.testing.assert_allclose(np.stack(list(found[name])), np.stack(values), 1e-6, 1e-5, err_msg=name)
        else:
            assert [np.asarray(v).tolist() for v in found[name]] == [np.asarray(v).tolist() for v in values]
