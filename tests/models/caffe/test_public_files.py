"""Other people's nets, solvers and trained models."""

import gzip
import io
import re
import tarfile

import keras
import numpy as np
import pytest
from PIL import Image

from tests.caffe.harness import PUBLIC, Trainer, needs_public_data, rows_of, spec_of
from trainshed.caffe.formats import prototxt, weight_files
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.net import parse_net
from trainshed.caffe.graph.solver import read_solver
from trainshed.caffe.graph.wiring import wire
from trainshed.models.caffe import weights_io
from trainshed.models.caffe.model import build
from trainshed.spec import Column, DataSpec
from trainshed.store.location import Location

pytestmark = needs_public_data
FILES = sorted(str(file.relative_to(PUBLIC)) for file in PUBLIC.glob("prototxt/**/*.prototxt"))
WITH_COLUMNS = re.compile("lrcn|_cos_")
LARGE = re.compile("lstm|caffenet|googlenet|bvlc_reference")


def cases(solvers):
    names = [name for name in FILES if ("solver" in name) == solvers and not WITH_COLUMNS.search(name)]
    return [pytest.param(name, marks=pytest.mark.acceptance if solvers or LARGE.search(name) else ()) for name in names]


def made_up_data(name, net):
    data = data_layer(net)
    if data.shapes and not data.transform.crop_size:
        channels, height, width = data.shapes[0]
    else:
        sizes = {"siamese": (2, 28), "mnist": (1, 28), "cifar": (3, 32), "": (3, 256)}
        channels, height = next(size for word, size in sizes.items() if word in name)
        width = height
    pixels = np.random.default_rng(0).integers(0, 256, (2, height, width, channels), np.uint8)
    return {"image": pixels, "label": np.array([0, 1], np.int32)}


def redirect_to(folder):
    def redirect(path):
        if path.endswith(".binaryproto"):
            return str(folder / "mean")
        return path.replace("/root/SparkNet", str(PUBLIC / "prototxt/sparknet"))

    return redirect


@pytest.mark.parametrize(
    ("name", "predicted"),
    [
        ("lenet_cos_train_test", (10,)),
        pytest.param("lrcn_cos", (21, 8801), marks=pytest.mark.acceptance),
        pytest.param("lrcn_word_to_preds.deploy", (1, 8801), marks=pytest.mark.acceptance),
    ],
)
def test_a_net_of_columns_builds_and_predicts(name, predicted):
    text = prototxt.read_text(Location.parse(PUBLIC / f"prototxt/caffeonspark/data/{name}.prototxt"))
    text += '\nstate { stage: ["factored", "2-layer", "test-on-train"] }' * (name == "lrcn_cos")
    tops = wire(parse_net(text, name).select("TEST")).tops
    spec = DataSpec({top.column: Column(top.stored, "float32") for top in tops}, 1, target_names=())
    inputs = {top.column: np.zeros((2, *top.stored), np.float32) for top in tops if not top.is_label}
    assert build(spec, nets={name: text}).publish()(inputs).shape == (2, *predicted)


@pytest.mark.parametrize("name", cases(solvers=False))
def test_a_net_builds_and_predicts(name, tmp_path):
    text = prototxt.read_text(Location.parse(PUBLIC / name))
    text += '\nstate { stage: "test-on-test" }' if "autoencoder" in name else ""
    net = parse_net(text, name)
    data = made_up_data(name, net.select("TRAIN"))
    assert wire(net.select("TRAIN"), data["image"].shape[1:]).weights
    weight_files.write_mean(Location.parse(tmp_path / "mean"), data["image"].mean(0).transpose(2, 0, 1))
    means = {data_layer(net.select("TEST")).transform.mean_file: str(tmp_path / "mean")}
    for output in keras.tree.flatten(build(spec_of(data), nets={name: text}, means=means)(data["image"])):
        assert len(output) == 2
        assert np.isfinite(output).all()


@pytest.mark.parametrize("name", cases(solvers=True))
def test_a_solver_takes_a_step(name, tmp_path):
    data = made_up_data(name, read_solver(Location.parse(PUBLIC / name), redirect_to(tmp_path)).train)
    weight_files.write_mean(Location.parse(tmp_path / "mean"), data["image"].mean(0).transpose(2, 0, 1))
    trainer = Trainer(PUBLIC / name, data, redirect_to(tmp_path))
    # Not the last bias: in a siamese net it cancels out.
    kernel = [variable for variable in trainer.model.trainable_variables if variable.ndim > 1][-1]
    before = kernel.numpy()
    assert np.isfinite(trainer.train(0, 1, batch_size=2)).all()
    assert not np.array_equal(before, kernel.numpy())
    assert all(np.isfinite(weights).all() for weights in trainer.model.get_weights())


def correct(model, blob, data):
    extract = model.features([blob])
    scores = np.concatenate([extract(rows_of(data, start, 250))[blob] for start in range(0, 10_000, 250)])
    return int(np.sum(scores.argmax(1) == data["label"]))


def test_the_trained_lenet_scores_9914():
    images, labels = (gzip.decompress(file.read_bytes()) for file in sorted(PUBLIC.glob("mnist/t10k-*")))
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    data = {"image": pixels / np.float32(256), "label": np.frombuffer(labels, np.uint8, offset=8).astype(np.int32)}
    folder = PUBLIC / "caffemodel/lenet-ethereon"
    model = build(spec_of(data), nets={"lenet": (folder / "lenet.prototxt").read_text()})
    assert weights_io.load_weights(model, Location.parse(folder / "lenet_iter_10000.caffemodel")) == []
    assert correct(model, "prob", data) == pytest.approx(9914, abs=3)


def cifar(split):
    with tarfile.open(PUBLIC / f"cifar10/{split}-jpeg.tar.gz", "r|gz") as archive:
        for member in archive:
            if member.isfile():
                yield member.name.split("/")[1], np.asarray(Image.open(io.BytesIO(archive.extractfile(member).read())))


@pytest.mark.acceptance
def test_the_trained_cifar10_quick_scores_7439(tmp_path):
    mean = np.mean([image for _, image in cifar("train")], axis=0)
    weight_files.write_mean(Location.parse(tmp_path / "mean"), mean.transpose(2, 0, 1))
    classes, images = zip(*cifar("test"), strict=True)
    data = {"image": np.stack(images), "label": np.unique(classes, return_inverse=True)[1].astype(np.int32)}
    solver = PUBLIC / "prototxt/caffe/examples/cifar10/cifar10_quick_solver.prototxt"
    model = Trainer(solver, data, redirect_to(tmp_path)).model
    state = Location.parse(PUBLIC / "caffemodel/cifar10_quick/cifar10_quick_iter_5000.solverstate.h5")
    assert weights_io.load_state(model, state) == 5000
    assert correct(model, "ip2", data) == pytest.approx(7439, abs=3)
