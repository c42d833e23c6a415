"""The twelve cases that Caffe 1.0 computed, within 1e-4."""

import json

import numpy as np
import pytest

from tests.caffe.harness import CASES, Trainer, assert_same_files
from trainshed.models.caffe import weights_io
from trainshed.store.location import Location

NAMES = sorted(folder.name for folder in CASES.iterdir() if (folder / "solver.prototxt").exists())


def test_there_are_twelve():
    assert len(NAMES) == 12


@pytest.mark.parametrize("name", NAMES)
def test_matches_caffe(name, tmp_path):
    folder = CASES / name
    expected = json.loads((folder / "expected.json").read_text())
    trainer = Trainer(folder / "solver.prototxt")
    model, extract = trainer.model, trainer.model.features(["score"])

    def check(moment):
        np.testing.assert_allclose(extract(trainer.data)["score"], expected[moment]["score"], rtol=0, atol=1e-4)
        assert trainer.test() == pytest.approx({key: expected[moment][key] for key in ("loss", "accuracy")}, abs=1e-4)

    def check_files(iteration):
        for file in weights_io.save_snapshot(model, Location.parse(tmp_path / "caffe"), iteration):
            assert_same_files(file, folder / file.name)

    for workers in (1, 2):
        trainer.workers = workers
        assert weights_io.load_weights(model, Location.parse(folder / "initial.caffemodel")) == []
        for variable in trainer.parts.update.variables:
            variable.assign(np.zeros(variable.shape))
        check("initial")
        trainer.train(0, 6)
        check_files(6)
        trainer.train(6, 12)
        check_files(12)
        check("final")

    assert weights_io.load_state(model, Location.parse(next(folder.glob("caffe_iter_6.solverstate*")))) == 6
    trainer.train(6, 12)
    check_files(12)
    check("final")
    np.testing.assert_allclose(model.publish()(trainer.data["image"]), expected["final"]["score"], rtol=0, atol=1e-4)
