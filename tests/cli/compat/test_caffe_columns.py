"""Nets that read a column for each top, CoSData and HDF5Data, through the real pipeline."""

import io
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from tests.caffe.harness import CASES, assert_same_files, read_lmdb
from tests.caffe.probes import dense, layer
from tests.cli.compat.test_caffe import at_half_the_batch, json_rows
from tests.support.commands import in_process
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.net import parse_net
from trainshed.errors import InputError

SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 2'


def cos_data(source, batch_size, **tops):
    described = " ".join(f'top {{ name: "{name}" {settings} }}' for name, settings in tops.items())
    return layer(
        "CoSData", "", " ".join(tops), f'cos_data_param {{ source: "{source}" batch_size: {batch_size} {described} }}'
    )


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize("kind", ["CoSData", pytest.param("HDF5Data", marks=pytest.mark.extended)])
def test_two_workers_train_from_columns_what_caffe_trained_from_an_lmdb(tmp_path, kind):
    case = at_half_the_batch("sgd_inv", tmp_path)
    text = (case / "net.prototxt").read_text()
    original = data_layer(parse_net(text, "net").select("TRAIN"))
    rows, scale = read_lmdb(CASES / "sgd_inv" / original.source), original.transform.scale
    height, width, channels = rows["image"].shape[1:]
    if kind == "CoSData":
        columns = {"data": [each.tobytes() for each in rows["image"]], "label": [f"{n}.0" for n in rows["label"]]}
        pq.write_table(pa.table(columns), case / "rows.parquet")
        image = (
            f"type: RAW_IMAGE channels: {channels} height: {height} width: {width} transform_param {{ scale: {scale} }}"
        )
        source = cos_data("rows.parquet", 8, data=image, label="type: STRING")
    else:
        for number, half in enumerate((slice(40), slice(40, None))):
            with h5py.File(case / f"{number}.h5", "w") as file:
                file["data"], file["label"] = (
                    rows["image"][half].transpose(0, 3, 1, 2) * scale,
                    rows["label"][half] * 1.0,
                )
        (case / "files.txt").write_bytes(b"0.h5\r\n\r\nelsewhere/1.h5 \r\n")
        source = layer("HDF5Data", "", "data label", 'hdf5_data_param { source: "files.txt" batch_size: 8 }')
    rest = [each for each in parse_net(text, "net").layers if each.type != "Data"]
    (case / "net.prototxt").write_text(source + "".join(f"layer {{ {each.fields} }}\n" for each in rest))
    flags = "-train -conf solver.prototxt -weights initial.caffemodel -model out/net -clusterSize 2 -features score"
    in_process("caffe", *flags.split(), cwd=case)
    assert_same_files(case / "out/net", case / "caffe_iter_12.caffemodel")
    expected = json.loads((case / "expected.json").read_text())["final"]["score"]
    np.testing.assert_allclose([row["score"] for row in json_rows(case / "output")], expected, atol=1e-4)


def every_type(folder, **changes):
    chance = np.random.default_rng(0)
    pixels = chance.integers(0, 256, (6, 4, 5, 3), np.uint8)
    signed = [np.frombuffer(png(each), np.int8) for each in pixels]
    columns = {
        "id": list("abcdef"),
        "file": list(map(png, pixels)),
        "framed": [{"height": 4, "width": 5, "image": each} for each in signed],
        "weight": chance.normal(size=6).astype(np.float32),
        "grid": chance.normal(size=(6, 4)).tolist(),
        "words": chance.integers(0, 5, (6, 3)).tolist(),
        "kind": [0, 1, 0, 1, 1, 0],
    } | changes
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    sides = "channels: 3 height: 4 width: 5"
    tops = {
        "file": f"type: ENCODED_IMAGE {sides} transform_param {{ mean_value: [1, 2, 3] scale: 0.01 }}",
        "framed": f"type: ENCODED_IMAGE_WITH_DIM {sides} out_height: 2 out_width: 2 "
        "transform_param { crop_size: 2 scale: 0.01 }",
        "weight": "type: FLOAT sample_num_axes: 1",
        "grid": "type: FLOAT_ARRAY channels: 2 height: 2 sample_num_axes: 2 transform_param { mean_value: [1, 2] }",
        "words": "type: INT_ARRAY channels: 3 sample_num_axes: 1",
        "kind": "type: INT sample_num_axes: 0",
    }
    net = cos_data("rows.parquet", 4, **tops) + layer(
        "Embed", "words", "rows", "embed_param { input_dim: 5 num_output: 2 }"
    )
    names = ["file", "framed", "weight", "grid", "rows"]
    net += "".join(dense(name, f"of_{name}", "num_output: 2") for name in names)
    net += layer("Eltwise", " ".join(f"of_{name}" for name in names), "score") + layer(
        "SoftmaxWithLoss", "score kind", "loss"
    )
    (folder / "net.prototxt").write_text(net)
    (folder / "solver.prototxt").write_text(SOLVER)
    return columns, pixels[..., ::-1].transpose(0, 3, 1, 2)


@pytest.mark.extended
def test_each_type_fills_its_top_and_the_model_serves_from_the_raw_columns(tmp_path):
    columns, pixels = every_type(tmp_path)
    flags = "-train -conf solver.prototxt -features file,framed,weight,grid,words,score -label kind --run-id one"
    in_process("caffe", *flags.split(), cwd=tmp_path)
    rows = json_rows(tmp_path / "output")
    assert [row["SampleID"] for row in rows] == columns["id"]
    expected = {name: np.array(columns[name]) for name in ("weight", "words", "kind")}
    expected["file"], expected["framed"] = (pixels - [[[1]], [[2]], [[3]]]) * 0.01, pixels[:, :, 1:3, 1:3] * 0.01
    expected["grid"] = np.array(columns["grid"]) - [1, 1, 2, 2]
    for name, values in expected.items():
        np.testing.assert_allclose([row[name] for row in rows], values.reshape(6, -1), atol=1e-5, err_msg=name)
    saved = tf.saved_model.load(str(tmp_path / "trainshed-store/runs/one/model/saved_model"))
    given = {name: tf.constant(expected[name], tf.float32) for name in ("words",)} | {
        "weight": columns["weight"][:, None]
    }
    given |= {
        "file": columns["file"],
        "framed_image": columns["file"],
        "grid": np.float32(columns["grid"]).reshape(6, 2, 2),
    }
    served = saved.signatures["raw"](**{name: tf.constant(each) for name, each in given.items()})
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax([row["score"] for row in rows]), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"words": [[0, 1, 2]] * 5 + [[0, 1]]}, "row 5: the column 'words' has 2 values, and the net takes 3"),
        ({"words": [[0, 1, -1]] * 5 + [[0, 5, 1]]}, "row 5: the column 'words' holds 5, and the net takes 0 to 4"),
        ({"kind": [0, 1, None, 0, 0, 0]}, "row 2: the column 'kind' lacks a value"),
        ({"file": [png(np.zeros((9, 9), np.uint8))] * 6}, "image of 9x9, and the net declares 4x5. Give -resize"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, change, message):
    every_type(tmp_path, **change)
    assert message in in_process("caffe", "-train", "-conf", "solver.prototxt", cwd=tmp_path, status=2)


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("type: INT_ARRAY channels: 4 transpose: true", "sample_num_axes of 1"),
        ("type: INT channels: 4", "Use an array type"),
        ("type: RAW_IMAGE height: 4 width: 4 transform_param { crop_size: 2 }", "comes out as 1x2x2, not 1x4x4"),
        ("channels: 4", "name and type"),
    ],
)
def test_a_top_that_contradicts_itself_is_refused(top, message):
    with pytest.raises(InputError, match=f"line 1: .*the top 'x', which .*{message}"):
        data_layer(parse_net(cos_data("rows", 1, x=top), "net").select("TRAIN"))
