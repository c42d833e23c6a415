import numpy as np

from trainshed.data.bundled_datasets import write_bundled_dataset
from trainshed.data.readers import lmdb


def test_the_bundled_digits_are_scikit_learns(tmp_path, monkeypatch):
    from sklearn.datasets import load_digits

    written, digits = [], load_digits()
    monkeypatch.setattr(lmdb, "write_lmdb", lambda _, records: written.extend(records))
    write_bundled_dataset("bundled://digits/test.mdb", tmp_path)
    _, images, labels = zip(*written, strict=True)
    np.testing.assert_array_equal(np.squeeze(images), np.round(digits.images[::5] * (255 / 16)))
    np.testing.assert_array_equal(labels, digits.target[::5])
