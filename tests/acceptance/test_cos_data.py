"""CaffeOnSpark's own nets with CoSData, on MNIST and on COCO's photographs."""

import gzip
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.acceptance.test_scores import CAFFE_ON_SPARK, MNIST, run_to_the_end
from tests.support.commands import trainshed
from tests.support.data import SHARED, needs_shared
from trainshed.caffe.captions import words_of
from trainshed.caffe.formats.weight_files import read_weights, write_weights
from trainshed.caffe.graph.fillers import fill
from trainshed.caffe.graph.net import parse_net
from trainshed.caffe.graph.wiring import wire
from trainshed.store import Location

pytestmark = [pytest.mark.acceptance, needs_shared, pytest.mark.timeout(3600)]
COCO = SHARED / "coco-captions"
WRITTEN = "/tmp/coco/parquet/df_embedded_train2014"


def result_of(folder):
    result = json.loads((folder / "trainshed-store/runs/one/result.json").read_text())
    print({key: result[key] for key in ("steps", "test", "seconds")})
    return result


def test_lenet_reaches_98_percent_on_two_workers(tmp_path):
    for split, file in MNIST.items():
        images = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16).reshape(-1, 784)
        labels = gzip.decompress(file.with_name(file.name.replace("images-idx3", "labels-idx1")).read_bytes())[8:]
        (folder := tmp_path / f"mnist_{split}_dataframe").mkdir()
        table = pa.table({"data": list(map(bytes, images)), "label": list(map(str, labels))})
        pq.write_table(table, folder / "part-0.parquet")
    source = f"--source=hdfs:///projects/machine_learning/image_dataset={tmp_path}"
    solver = CAFFE_ON_SPARK / "lenet_cos_solver.prototxt"
    run_to_the_end("caffe", "-train", "-test", "-conf", solver, "-clusterSize", 2, source, cwd=tmp_path)
    assert result_of(tmp_path)["test"]["accuracy"] >= 0.98


def write_convnet(net_text, file):
    """Stands in for the trained CaffeNet, which is not here: the layers that LRCN freezes, with random weights."""
    net = parse_net('state { stage: "factored" }' + net_text, "lrcn").select("TRAIN")
    chance, weights = np.random.default_rng(0), {}
    for node in (node for node in wire(net).nodes if re.fullmatch(r"conv\d|fc[67]", node.layer.name)):
        kernel, bias = node.weights
        kernel.filler.type = "msra"
        values = fill(kernel.filler, kernel.shape, chance) / (100 if node.layer.name == "conv1" else 1)
        weights[node.layer.name] = [values, np.zeros(bias.shape, np.float32)]
    write_weights(Location(str(file)), weights)
    return weights


def test_lrcn_takes_steps_unchanged_apart_from_its_paths(tmp_path):
    trainshed("convert-captions", COCO / "captions.json", COCO / "images", "coco", cwd=tmp_path)
    frozen = write_convnet((CAFFE_ON_SPARK / "lrcn_cos.prototxt").read_text(), tmp_path / "convnet.caffemodel")
    flags = ["-train", "-conf", CAFFE_ON_SPARK / "lrcn_solver.prototxt", "-weights", "convnet.caffemodel", "-resize"]
    flags += ["-model", "out/lrcn.model", f"--source={WRITTEN}=coco/dataframe", "--set=train.steps=12"]
    run_to_the_end("caffe", *flags, cwd=tmp_path)
    # An even guess among 8,801 ids, with the net's loss_weight. It starts above that.
    assert result_of(tmp_path)["test"]["loss"] < 20 * np.log(8801)
    trained = read_weights(Location(str(tmp_path / "out/lrcn.model")))
    np.testing.assert_array_equal(trained["fc7"][0], frozen["fc7"][0])
    assert [blob.shape for blob in trained["lstm2"]] == [(4000, 1000), (4000,), (4000, 1000), (4000, 1000)]


def narrower(text):
    sizes = {96: 16, 256: 32, 384: 32, 4096: 256, 1000: 128, 8801: 400}
    text = re.sub(r"(num_output|input_dim): *(\d+)", lambda found: f"{found[1]}: {sizes[int(found[2])]}", text)
    return text.replace("batch_size: 1", "batch_size: 8")


def test_a_narrower_lrcn_gives_most_photographs_one_of_their_own_captions(tmp_path):
    trainshed("convert-captions", COCO / "captions.json", COCO / "images", "coco", "--vocab-size=399", cwd=tmp_path)
    net = narrower((CAFFE_ON_SPARK / "lrcn_cos.prototxt").read_text())
    (tmp_path / "lrcn_cos.prototxt").write_text(net)
    write_convnet(net, tmp_path / "convnet.caffemodel")
    solver = (CAFFE_ON_SPARK / "lrcn_solver.prototxt").read_text()
    # Random convolutions hardly tell the photographs apart, so they learn too.
    changes = {"stage: 'freeze-convnet'": "", "base_lr: 0.01": 'type: "Adam" base_lr: 0.003'}
    for old, new in (changes | {"max_iter: 110000": "max_iter: 2500", "display: 1": "display: 100"}).items():
        solver = solver.replace(old, new)
    (tmp_path / "solver.prototxt").write_text(solver)
    flags = "-train -conf solver.prototxt -weights convnet.caffemodel -resize -clusterSize 2"
    run_to_the_end("caffe", *flags.split(), f"--source={WRITTEN}=coco/dataframe", cwd=tmp_path)
    result_of(tmp_path)
    document = json.loads((COCO / "captions.json").read_text())
    files = {each["id"]: str(COCO / "images" / each["file_name"]) for each in document["images"]}
    own = {(files[each["image_id"]], " ".join(words_of(each["caption"]))) for each in document["annotations"]}
    lines = trainshed("caption", "one", *files.values(), "--vocab=coco/vocab.txt", cwd=tmp_path).output.splitlines()
    right = sum(tuple(line.split("\t")) in own for line in lines)
    print(*lines, f"{right} of {len(files)}", sep="\n")
    assert right > len(files) / 2
