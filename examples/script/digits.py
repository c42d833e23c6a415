"""The script's own data: the handwritten digits that come with scikit-learn."""

import numpy as np
from sklearn.datasets import load_digits


def load(test_records=300):
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels, labels = (digits.data[order] / 16).astype("float32"), digits.target[order].astype("int32")
    return (pixels[test_records:], labels[test_records:]), (pixels[:test_records], labels[:test_records])
