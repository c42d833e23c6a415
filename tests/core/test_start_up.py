"""What shortens a run's start changes nothing else."""

import subprocess
import sys

import numpy as np

from trainshed.data import lmdb_files
from trainshed.data.samples import write_sample
from trainshed.spark.installed_pyspark import skip_archives


def test_scipy_and_the_collector_work_after_keras_is_loaded():
    script = """
import gc, sys
from trainshed.training.loading import load_keras
load_keras()
assert "keras" in sys.modules and gc.isenabled()
from scipy import signal
print(signal.convolve([1, 2], [1, 1]))
"""
    assert subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout == b"[1 3 2]\n"


def test_tasks_use_the_installed_pyspark(spark):
    import pyspark

    assert spark.parallelize([0], 1).map(lambda _: __import__("pyspark").__file__).collect() == [pyspark.__file__]


def test_another_spark_keeps_its_own_pyspark(tmp_path, monkeypatch):
    path = [str(tmp_path / "python/lib/pyspark.zip"), *sys.path]
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(path))
    skip_archives()
    assert sys.path == path


def test_the_bundled_digits_are_scikit_learns(tmp_path, monkeypatch):
    from sklearn.datasets import load_digits

    written, digits = [], load_digits()
    monkeypatch.setattr(lmdb_files, "write_lmdb", lambda _, records: written.extend(records))
    write_sample("bundled://digits/test.mdb", tmp_path)
    _, images, labels = zip(*written, strict=True)
    np.testing.assert_array_equal(np.squeeze(images), np.round(digits.images[::5] * (255 / 16)))
    np.testing.assert_array_equal(labels, digits.target[::5])
