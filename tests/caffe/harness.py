"""A small training loop over a model's Parts, and the way to reach real Caffe and the public data."""

import io
import os
import subprocess
from pathlib import Path

import lmdb
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from PIL import Image

from trainshed.caffe.formats import weight_files
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.solver import read_solver
from trainshed.caffe.graph.wiring import wire
from trainshed.config.recipe import Recipe
from trainshed.data.shards.schema import input_key, label_key
from trainshed.models.caffe.model import build
from trainshed.spec import Column, DataSpec
from trainshed.store.location import Location

HERE = Path(__file__).parent
CASES = HERE / "cases"
PUBLIC = HERE.parents[2] / "shared" / "data"
# To run the tests in which Caffe reads our files:
#   micromamba create -y -p ~/caffe -c conda-forge caffe
#   micromamba create -y -p ~/caffe-opencv -c conda-forge --no-deps libopencv=4.2.0
#   TRAINSHED_CAFFE_PREFIX=~/caffe:~/caffe-opencv .venv/bin/pytest tests/caffe
CAFFE_PREFIX = os.environ.get("TRAINSHED_CAFFE_PREFIX")

needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data, ../shared/data, is absent")
needs_caffe = pytest.mark.skipif(not CAFFE_PREFIX, reason="TRAINSHED_CAFFE_PREFIX does not name a Caffe installation")


def run_caffe(*arguments, cwd):
    """Runs real_caffe.py in Caffe's own Python. The variable lists Caffe's prefix, then any that hold its libraries."""
    prefixes = CAFFE_PREFIX.split(os.pathsep)
    environment = {
        "PATH": os.defpath,
        "HOME": str(cwd),
        "LD_LIBRARY_PATH": os.pathsep.join(f"{prefix}/lib" for prefix in prefixes),
        "OPENBLAS_NUM_THREADS": "1",
        "GLOG_minloglevel": "2",
    }
    command = [f"{prefixes[0]}/bin/python", HERE / "real_caffe.py", *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]


def read_lmdb(folder):
    """Every record as the loop would hand it over."""
    images, labels = [], []
    with lmdb.open(str(folder), readonly=True, lock=False) as database, database.begin() as transaction:
        for _, raw in transaction.cursor():
            fields = list(unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(raw)))
            datum = {field.field_number: field.data for field in fields}
            labels.append(datum.get(5, 0))
            if datum.get(7):
                images.append(np.asarray(Image.open(io.BytesIO(datum[4])).convert("RGB"))[..., ::-1])
                continue
            floats = np.array([field.data for field in fields if field.field_number == 6], np.uint32).view(np.float32)
            values = floats if floats.size else np.frombuffer(datum[4], np.uint8)
            images.append(values.reshape(datum[1], datum[2], datum[3]).transpose(1, 2, 0))
    return {"image": np.stack(images), "label": np.array(labels, np.int32)}


def spec_of(data):
    columns = {name: Column(values.shape[1:], values.dtype.name) for name, values in data.items()}
    return DataSpec(columns, num_classes=10)


def columns_of(net, blobs):
    """Gives a batch of blobs as the loop would hand it over, and its spec."""
    tops = wire(net).tops
    rows = {top.name: blobs[top.name].swapaxes(0, top.time_first).astype(np.float32) for top in tops}
    inputs, labels = ([top.name for top in tops if top.is_label == kind] for kind in (False, True))
    data = {
        key(n): rows[name] for key, names in ((input_key, inputs), (label_key, labels)) for n, name in enumerate(names)
    }
    columns = {name: Column(values.shape[1:], "float32", "blob") for name, values in rows.items()}
    return data, DataSpec(columns, 1, target_names=tuple(labels))


def rows_of(data, start, count):
    rows = np.arange(start, start + count) % len(data["label"])
    return {name: values[rows] for name, values in data.items()}


def traced(function, signature=None):
    return tf.function(function, signature, autograph=False)


class Trainer:
    def __init__(self, solver_file, data=None, redirect=str, workers=1):
        self.solver = read_solver(Location.parse(solver_file), redirect)
        source = data_layer(self.solver.train)
        if source.reads_columns:
            self.data, self.spec = columns_of(self.solver.train, np.load(Path(solver_file).parent / "inputs.npz"))
        else:
            self.data = data or read_lmdb(Path(solver_file).parent / source.source)
            self.spec = spec_of(self.data)
        self.batch_size, self.workers = source.batch_size, workers
        self.model = build(self.spec, **self.solver.builder_args(redirect))
        train = {"steps": 1, "accumulate": self.solver.settings.iter_size}
        recipe = Recipe(name="test", data={"train": "unused"}, model={"builder": "unused"}, train=train)
        self.parts = self.model.training_parts(recipe, self.spec, None)
        signature = {name: tf.TensorSpec((None, *rows.shape[1:]), rows.dtype) for name, rows in self.data.items()}
        self._state = [tf.zeros((self.batch_size, *shape)) for shape in self.parts.objective.state_shapes]
        carried = list(map(tf.TensorSpec.from_tensor, self._state))
        self._traced = traced(self._differentiate, [{**signature, "random": tf.TensorSpec((None, 4))}, carried])
        self._apply = traced(self.parts.update.apply)
        self._score = traced(self._test_means, [signature])

    def _gradients(self, batch):
        *results, self._state = self._traced(batch, self._state)
        return results

    def _differentiate(self, batch, state=()):
        with tf.GradientTape() as tape:
            scores = self.parts.objective(self.parts.feed(batch, True), state, True)
        variables = [variable.value for variable in self.model.trainable_variables]
        return (
            tape.gradient(scores.means["loss"], variables, unconnected_gradients="zero"),
            scores.means["loss"],
            scores.state,
        )

    def _test_means(self, batch):
        return self.parts.objective(self.parts.feed(batch, False), [], False).means

    def train(self, start, stop, batch_size=None):
        """Returns each step's loss. Workers take their turns, each on its slice of the batch."""
        rows = (batch_size or self.batch_size) // self.workers
        pieces, losses = self.solver.settings.iter_size * self.workers, []
        for step in range(start, stop):
            random = np.random.default_rng(step).random((rows, 4), np.float32)
            batches = [rows_of(self.data, (step * pieces + piece) * rows, rows) for piece in range(pieces)]
            gradients, loss = zip(*(self._gradients({**batch, "random": random}) for batch in batches), strict=True)
            self._apply([tf.add_n(each) / pieces for each in zip(*gradients, strict=True)], tf.constant(step, tf.int64))
            losses.append(float(np.mean(loss)))
        return losses

    def test(self):
        starts = range(0, len(self.data["label"]), self.batch_size)
        means = [self._score(rows_of(self.data, start, self.batch_size)) for start in starts]
        return {name: float(np.mean([each[name] for each in means])) for name in means[0]}


def assert_same_files(ours, theirs, tolerance=1e-4):
    """Compares two models or two solver states, blob by blob."""
    files = [Location.parse(str(file)) for file in (ours, theirs)]
    if weight_files.kind_of(files[1]) == "state":
        states = [weight_files.read_state(file) for file in files]
        assert (states[0].iteration, states[0].current_step) == (states[1].iteration, states[1].current_step)
        found, expected = ({"history": state.history} for state in states)
    else:
        found, expected = map(weight_files.read_weights, files)
    assert found.keys() == expected.keys()
    for name, blobs in expected.items():
        for index, (mine, blob) in enumerate(zip(found[name], blobs, strict=True)):
            assert (mine is None) == (blob is None)
            if blob is not None:
                np.testing.assert_allclose(mine, blob, rtol=0, atol=tolerance, strict=True, err_msg=f"{name}[{index}]")
