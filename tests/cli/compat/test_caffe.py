"""`trainshed caffe` and `trainshed convert`, through the real pipeline, against what Caffe computed."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.caffe.harness import CASES, assert_same_files, needs_caffe, read_lmdb, run_caffe
from tests.models.caffe.test_cases import NAMES
from tests.support.commands import in_process
from tests.support.data import make_image_folder, pictures
from trainshed.caffe.formats.weight_files import read_mean, read_state
from trainshed.store import Location

IN_CI = "pooling_mean_file"


def at_half_the_batch(name, folder):
    """A copy of a case for two workers."""
    shutil.copytree(CASES / name, folder / name)
    (folder / "data").symlink_to(CASES / "data")
    net = folder / name / "net.prototxt"
    net.write_text(net.read_text().replace("batch_size: 16", "batch_size: 8"))
    return folder / name


def json_rows(folder):
    return [json.loads(line) for part in sorted(folder.glob("part-*")) for line in part.read_text().splitlines()]


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n == IN_CI else pytest.mark.acceptance) for n in NAMES])
def test_two_workers_at_half_the_batch_match_caffe(name, tmp_path):
    case = at_half_the_batch(name, tmp_path)
    flags = (
        f"-train -conf {name}/solver.prototxt -weights {name}/initial.caffemodel -model file:{tmp_path}/out/net.model"
    )
    flags += " -features score,loss -label label -clusterSize 2 -devices 1 -connection ethernet -output features"
    output = in_process("caffe", *flags.split(), cwd=tmp_path)
    assert "note: -connection has no effect" in output
    assert "note: solver_mode has no effect" in output

    for theirs in case.glob("caffe_iter_*"):
        assert_same_files(tmp_path / "out" / theirs.name, theirs)
    final, state = (next((tmp_path / "out").glob(f"caffe_iter_12.{kind}*")) for kind in ("caffemodel", "solverstate"))
    assert_same_files(tmp_path / "out/net.model", final, tolerance=0)
    assert read_state(Location(str(state))).learned_net == str(final)

    rows, expected = json_rows(tmp_path / "features"), json.loads((case / "expected.json").read_text())["final"]
    assert [list(row) for row in rows] == [["SampleID", "score", "loss", "label"]] * 64
    assert [row["SampleID"][:8] for row in rows] == [f"{number:08d}" for number in range(64)]
    np.testing.assert_allclose([row["score"] for row in rows], expected["score"], rtol=0, atol=1e-4)
    losses = np.reshape([row["loss"] for row in rows], (8, 8))
    assert (losses == losses[:, :1]).all()
    assert losses.mean() == pytest.approx(expected["loss"], abs=1e-4)


@pytest.mark.slow
def test_resuming_from_caffes_state_then_testing_and_extracting_from_the_model(tmp_path):
    case = CASES / "adam_poly"
    expected = json.loads((case / "expected.json").read_text())["final"]
    common = ["caffe", "-conf", case / "solver.prototxt", "-model", "net.model.h5"]
    # This net tests on its training records.
    flags = ["-train", "-test", "-snapshot", case / "caffe_iter_6.solverstate"]
    assert "run -test by itself" in in_process(*common, *flags, cwd=tmp_path, status=2)
    in_process(*common, "-test", cwd=tmp_path)
    assert_same_files(tmp_path / "caffe_iter_12.solverstate", case / "caffe_iter_12.solverstate")
    scores = dict(line.split(": ") for line in (tmp_path / "output").read_text().splitlines())
    assert {name: float(value) for name, value in scores.items()} == pytest.approx(
        {name: expected[name] for name in ("loss", "accuracy")}, abs=1e-4
    )

    before = (tmp_path / "net.model.h5").read_bytes()
    flags = "-features score -outputFormat parquet -output found -devices 3"
    in_process(*common, *flags.split(), cwd=tmp_path)
    table = pq.read_table(tmp_path / "found").sort_by("SampleID")
    assert table.column_names == ["SampleID", "score"]
    np.testing.assert_allclose(table["score"].to_pylist(), expected["score"], rtol=0, atol=1e-4)
    assert (tmp_path / "net.model.h5").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to do"),
        ("-test", "need a trained model"),
        ("-train -weights CASE/caffe_iter_6.solverstate", "-snapshot"),
        ("-train -snapshot CASE/caffe_iter_6.caffemodel", "-weights"),
        ("-train --source elsewhere=here", "matches no path. The files name these: net.prototxt, ../data/"),
        ("-train --source ../data=/no/such/folder", "data.train: /no/such/folder/"),
        ("-train --set train.learning_rate=1", "a Caffe solver and its net decide this"),
        ("-train -features score -output CASE", "exists and holds something other"),
        ("-train -model CASE", "is a folder"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, flags, message):
    flags = [flag.replace("CASE", str(CASES / "sgd_inv")) for flag in flags.split()]
    output = in_process("caffe", "-conf", CASES / "sgd_inv/solver.prototxt", *flags, status=2, cwd=tmp_path)
    assert message in output
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("convert")
    images, labels = pictures(24, (5, 4, 3))
    in_process("convert", make_image_folder(folder / "images", images, labels), "lmdb", cwd=folder)
    return folder, images[..., ::-1], labels


def test_convert_writes_shuffled_bgr_records_and_their_mean(converted):
    folder, bgr, labels = converted
    records = read_lmdb(folder / "lmdb")
    order = [next(n for n, image in enumerate(bgr) if (image == record).all()) for record in records["image"]]
    assert sorted(order) == list(range(24)) != order
    np.testing.assert_array_equal(records["label"], labels[order])
    np.testing.assert_allclose(
        read_mean(Location(f"{folder}/lmdb/mean.binaryproto")), bgr.mean(0).transpose(2, 0, 1), rtol=1e-6
    )
    assert "exists already" in in_process("convert", "images", "lmdb", cwd=folder, status=2)


@needs_caffe
def test_caffe_reads_what_convert_wrote(converted):
    folder, bgr, _ = converted
    (folder / "solver.prototxt").write_text(
        """base_lr: 0 lr_policy: "fixed" test_iter: 1 test_interval: 99 test_initialization: false solver_mode: CPU
        net_param { layer { name: "data" type: "Data" top: "out_data" top: "out_label"
          transform_param { mean_file: "lmdb/mean.binaryproto" }
          data_param { source: "lmdb" backend: LMDB batch_size: 24 } } }"""
    )
    run_caffe("record", folder, cwd=folder)
    seen, records = np.load(folder / "recorded.npz"), read_lmdb(folder / "lmdb")
    np.testing.assert_allclose(seen["blob:out_data"], (records["image"] - bgr.mean(0)).transpose(0, 3, 1, 2), atol=1e-4)
    np.testing.assert_array_equal(seen["blob:out_label"], records["label"])
