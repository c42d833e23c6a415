"""Every layer and setting that the twelve cases miss, against what Caffe 1.0 computed."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.caffe import probes
from tests.caffe.harness import Trainer, assert_same_files, needs_caffe, rows_of, run_caffe
from trainshed.caffe.formats import weight_files
from trainshed.models.caffe import weights_io
from trainshed.models.caffe.model import build
from trainshed.store.location import Location


def recorded(name, part):
    with np.load(probes.RECORDED) as arrays:
        return {key.split(":", 2)[2]: arrays[key] for key in arrays if key.startswith(f"{name}:{part}:")}


def recorded_weights(name, moment):
    weights = {}
    for key, array in recorded(name, moment).items():
        weights.setdefault(key.split(":")[0], []).append(array)
    return weights


def inputs_of(trainer, records):
    rows = rows_of(trainer.data, 0, records)
    return rows["image"] if "image" in rows else {name: rows[f"input{n}"] for n, name in enumerate(trainer.spec.inputs)}


def load(model, name, moment, folder):
    file = Location.parse(folder / f"{moment}.caffemodel")
    weight_files.write_weights(file, recorded_weights(name, moment))
    assert weights_io.load_weights(model, file) == []


@pytest.mark.parametrize("name", probes.PROBES)
def test_trains_as_caffe_does(name, tmp_path):
    trainer = Trainer(probes.write(name, tmp_path))
    load(trainer.model, name, "initial", tmp_path)
    trainer.train(0, 4)

    weights_io.save_weights(trainer.model, file := Location.parse(tmp_path / "ours"))
    ours, theirs = weight_files.read_weights(file), recorded_weights(name, "final")
    assert ours.keys() == theirs.keys()
    for layer, blobs in theirs.items():
        for mine, blob in zip(ours[layer], blobs, strict=True):
            np.testing.assert_allclose(mine, blob, rtol=0, atol=1e-4, strict=True, err_msg=layer)

    blobs = recorded(name, "blob")
    features = trainer.model.features(list(blobs))(rows_of(trainer.data, 0, 4))
    for key, blob in blobs.items():
        described = trainer.model.test_net.blobs[key]
        expected = (
            blob.swapaxes(0, described.time_first).reshape(4, -1) if described.per_record else np.tile(blob, (4, 1))
        )
        np.testing.assert_allclose(features[key], expected, rtol=0, atol=1e-4, strict=True, err_msg=key)


@pytest.mark.parametrize("name", probes.NETS)
def test_the_published_model_is_stock_keras_and_agrees_with_caffe(name, tmp_path):
    trainer = Trainer(probes.write(name, tmp_path))
    blobs = {key: blob for key, blob in recorded(name, "blob").items() if key.startswith(("out", "score"))}
    blobs = {key: blob for key, blob in blobs.items() if not trainer.model.test_net.blobs[key].needs_label}
    images = inputs_of(trainer, 4)
    model = build(trainer.spec, **trainer.solver.builder_args(), outputs=list(blobs))
    load(model, name, "final", tmp_path)

    model.publish().save(tmp_path / "model.keras")
    assert "trainshed" not in json.dumps(json.loads(zipfile.ZipFile(tmp_path / "model.keras").read("config.json")))
    outputs = keras.tree.flatten(keras.saving.load_model(tmp_path / "model.keras")(images))
    for (key, blob), output in zip(blobs.items(), outputs, strict=True):
        expected = blob.swapaxes(0, model.test_net.blobs[key].time_first)
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-4, strict=True, err_msg=key)


@pytest.mark.parametrize("name", ["convolution", "pooling", "batch_norm", "upsampling", "sequences"])
def test_exports_as_a_saved_model_for_any_batch_size(name, tmp_path):
    trainer = Trainer(probes.write(name, tmp_path))
    load(trainer.model, name, "final", tmp_path)
    trainer.model.publish().export(tmp_path / "saved", verbose=False)
    images = inputs_of(trainer, 7)
    served = tf.saved_model.load(str(tmp_path / "saved"))
    for found, right in zip(*map(keras.tree.flatten, (served.serve(images), trainer.model(images))), strict=True):
        np.testing.assert_allclose(found, right, atol=1e-5)


@needs_caffe
@pytest.mark.parametrize("name", ["by_value", "simple", "upsampling", "sequences"])
def test_caffe_reads_the_weights_and_the_state_that_we_write(name, tmp_path):
    trainer = Trainer(probes.write(name, tmp_path))
    trainer.train(0, 2)
    _, state = weights_io.save_snapshot(trainer.model, Location.parse(tmp_path / "ours"), 2)
    (tmp_path / "solver.prototxt").write_text(trainer.solver.text + ' snapshot_prefix: "theirs"')
    (tmp_path / "net.prototxt").write_text(
        probes.NETS[name] + probes.layer("Power", "score_out1", "score") * ('"score"' not in probes.NETS[name])
    )
    run_caffe("resume", state.uri, tmp_path, cwd=tmp_path)
    for kind in ("caffemodel", "solverstate"):
        assert_same_files(tmp_path / f"ours_iter_2.{kind}", tmp_path / f"theirs_iter_2.{kind}", 0)


def test_the_bilinear_filler_is_caffes(tmp_path):
    weights_io.save_weights(Trainer(probes.write("fillers", tmp_path)).model, file := Location.parse(tmp_path / "ours"))
    for layer in ("Convolution_out1", "Convolution_out2"):
        np.testing.assert_allclose(
            weight_files.read_weights(file)[layer][0], recorded("fillers", "initial")[f"{layer}:0"]
        )


@needs_caffe
@pytest.mark.slow
def test_the_recording_is_what_caffe_computes(tmp_path):
    fresh = probes.record(tmp_path)
    with np.load(probes.RECORDED) as stored:
        assert set(stored) == set(fresh)
        for key, array in fresh.items():
            np.testing.assert_allclose(stored[key], array, rtol=0, atol=1e-5, err_msg=key)
