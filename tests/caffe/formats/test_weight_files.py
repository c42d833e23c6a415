"""Models, solver states and means: reading, writing, and Caffe's reading of what we write."""

import shutil
from contextlib import suppress

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.caffe import probes
from tests.caffe.harness import CASES, Trainer, assert_same_files, needs_caffe, read_lmdb, rows_of, run_caffe
from trainshed.caffe.formats import weight_files
from trainshed.caffe.formats.weight_files import SolverState
from trainshed.caffe.graph.solver import read_solver
from trainshed.caffe.graph.weight_matching import match_history, match_weights
from trainshed.caffe.graph.wiring import wire_solver
from trainshed.errors import InputError
from trainshed.models.caffe import weights_io
from trainshed.store.location import Location

FILES = {
    "sgd_inv/caffe_iter_6.caffemodel": "model",
    "sgd_inv/caffe_iter_6.solverstate": "state",
    "pooling_mean_file/caffe_iter_6.caffemodel.h5": "model",
    "pooling_mean_file/caffe_iter_6.solverstate.h5": "state",
    "data/mean.binaryproto": "mean",
}
READERS = {"model": weight_files.read_weights, "state": weight_files.read_state, "mean": weight_files.read_mean}
quickly = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
blobs = st.lists(arrays(np.float32, array_shapes(min_dims=0, max_dims=5, max_side=3)), min_size=1, max_size=3)


@pytest.mark.parametrize(("name", "kind"), FILES.items())
def test_a_mixed_up_file_is_told_by_its_content(name, kind, tmp_path):
    file = Location.parse(shutil.copy(CASES / name, tmp_path / "nameless"))
    assert weight_files.kind_of(file) == kind
    for other in READERS.keys() - {kind}:
        with pytest.raises(InputError, match={"model": "-weights", "state": "-snapshot", "mean": "mean_file"}[kind]):
            READERS[other](file)


@quickly
@given(blobs, st.booleans(), st.integers(0, 2**31 - 1))
def test_what_is_written_is_read(tmp_path, values, as_hdf5, iteration):
    file = Location.parse(tmp_path / "file")
    weight_files.write_weights(file, {"couch\u00e9": values}, as_hdf5=as_hdf5)
    found = weight_files.read_weights(file)["couch\u00e9"]
    weight_files.write_state(file, SolverState(iteration, values, "a/b", 3), as_hdf5=as_hdf5)
    state = weight_files.read_state(file)
    assert (state.iteration, state.learned_net, state.current_step) == (iteration, "a/b", 3)
    for read, written in zip([*found, *state.history], values * 2, strict=True):
        np.testing.assert_array_equal(read, written, strict=True)


@pytest.mark.parametrize("name", FILES)
@quickly
@given(st.integers(0, 10**6), st.none() | st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused(tmp_path, name, place, byte):
    raw = bytearray((CASES / name).read_bytes())
    if byte is None:
        del raw[place % len(raw) :]
    else:
        raw[place % 600] = byte
    (file := Location.parse(tmp_path / "file")).write(bytes(raw))
    with suppress(InputError):
        READERS[FILES[name]](file)
        assert weight_files.kind_of(file) == FILES[name]


@pytest.mark.parametrize("trick", ["link", "external", "huge"])
def test_hdf5_is_read_from_the_file_alone(trick, tmp_path):
    (tmp_path / "other").write_bytes(bytes(4))
    with h5py.File(tmp_path / "model", "w") as file:
        if trick == "link":
            file["data/a/0"] = h5py.ExternalLink(str(tmp_path / "other"), "/")
        elif trick == "external":
            file.create_dataset("data/a/0", (1,), "f4", external=[(str(tmp_path / "other"), 0, 4)])
        else:
            file.create_dataset("data/a/0", (10**12,), "f4", chunks=(10,))
    with pytest.raises(InputError, match=r"is a link|not in the file"):
        weight_files.read_weights(Location.parse(tmp_path / "model"))


def test_the_mean_is_the_pixel_mean_and_is_written_as_caffe_does(tmp_path):
    mean = weight_files.read_mean(Location.parse(CASES / "data/mean.binaryproto"))
    np.testing.assert_allclose(
        mean, read_lmdb(CASES / "data/colour_lmdb")["image"].mean(0).transpose(2, 0, 1), atol=1e-4
    )
    weight_files.write_mean(Location.parse(tmp_path / "mean"), mean)
    assert (tmp_path / "mean").read_bytes() == (CASES / "data/mean.binaryproto").read_bytes()


def test_weights_are_matched_by_layer_name(tmp_path):
    train, _ = wire_solver(read_solver(Location.parse(probes.write("adam", tmp_path))), (20, 16, 3))
    stem = [np.ones(shape, np.float32) for shape in ((4, 3, 3, 4), (1, 1, 1, 4))]
    values, notes = match_weights({"Convolution_x": stem, "gone": stem}, "m", train)
    assert [array.shape for array in values.values()] == [(4, 3, 3, 4), (4,)]
    assert [note.split(": ")[1] for note in notes] == ["InnerProduct_score.", "gone."]
    with pytest.raises(InputError, match="none of the net's layers"):
        match_weights({"gone": stem}, "m", train)
    for wrong in (stem[:1], stem[::-1]):
        with pytest.raises(InputError, match="rename the layer"):
            match_weights({"Convolution_x": wrong}, "m", train)
    with pytest.raises(InputError, match="2 history blobs, but Adam needs 8"):
        match_history(SolverState(1, stem), "s", train, "Adam")


@needs_caffe
@pytest.mark.parametrize("file_format", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("name", ["sharing", "batch_norm", "scale", "adam", "crowded_steps"])
def test_caffe_resumes_from_our_files(name, file_format, tmp_path):
    solver, net = probes.write(name, tmp_path), tmp_path / "net.prototxt"
    solver.write_text(f'{solver.read_text()} snapshot_format: {file_format} snapshot_prefix: "theirs"')
    weight_files.write_mean(Location.parse(tmp_path / "mean"), np.random.default_rng(0).uniform(80, 120, (3, 20, 16)))
    text = net.read_text().replace("mean_value: 100", 'mean_file: "mean"')
    net.write_text(text if '"score"' in text else text + probes.dense("out2", "score", "num_output: 3"))
    trainer = Trainer(solver)
    trainer.train(0, 3)
    files = weights_io.save_snapshot(trainer.model, Location.parse(tmp_path / "ours"), 3)

    run_caffe("resume", files[1].uri, tmp_path, cwd=tmp_path)
    for file in files:
        assert_same_files(file, tmp_path / file.name.replace("ours", "theirs"), tolerance=0)
    ours = trainer.model.features(["score"])(rows_of(trainer.data, 0, 4))["score"]
    np.testing.assert_allclose(ours, np.load(tmp_path / "score.npy"), rtol=0, atol=1e-4)
