"""Writes the `bundled://` data sets: real data that needs no download, in the formats that users bring."""

import re
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

_TEST_EVERY = 5


def write_bundled_dataset(uri: str, destination: Path) -> None:
    writers = {"digits": _write_digits, "breast-cancer": _write_breast_cancer, "python-docs": _write_python_docs}
    writers[Path(uri).parent.name](destination, Path(uri).stem)


def _write_breast_cancer(destination: Path, split: str) -> None:
    """Writes Wolberg, Street and Mangasarian's measurements of cell nuclei (UCI), as scikit-learn ships them."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/breast_cancer.csv")
    traits = "radius texture perimeter area smoothness compactness concavity concave_points symmetry fractal_dimension"
    names = [f"{statistic}_{trait}" for statistic in ("mean", "error", "worst") for trait in traits.split()]
    rows = Path(str(file)).read_text(encoding="utf-8").splitlines()[1:]
    chosen = [row for index, row in enumerate(rows) if (index % _TEST_EVERY == 0) == (split == "test")]
    lines = [",".join([*names, "diagnosis"]), *(row[:-1] + ("malignant", "benign")[int(row[-1])] for row in chosen)]
    destination.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _write_digits(destination: Path, split: str) -> None:
    """Writes Alpaydin and Kaynak's 8x8 handwritten digits (UCI), as scikit-learn ships them, to an LMDB."""
    from trainshed.data.readers.lmdb import write_lmdb

    # Importing scikit-learn, for its load_digits, would take longer than preparing the digits does.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    images, labels = np.round(rows[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1), rows[:, -1]
    chosen = [index for index in range(len(images)) if (index % _TEST_EVERY == 0) == (split == "test")]
    write_lmdb(destination, ((f"{index:08d}", images[index], int(labels[index])) for index in chosen))


def _write_python_docs(destination: Path, split: str) -> None:
    """Writes the language reference that Python's `help()` shows, one sentence a line."""
    from pydoc_data.topics import topics

    # Topics quote each other, and a sentence in two splits would inflate the score.
    sentences = dict.fromkeys(
        " ".join(words)
        for topic in sorted(topics)
        for sentence in re.split(r"(?<=[.!?])\s+|\n\s*\n", topics[topic].lower())
        if len(words := re.findall(r"\w+|[.,:;()]", sentence)) >= 4
    )
    splits = ("test", "validation", *["train"] * 8)
    chosen = [sentence for index, sentence in enumerate(sentences) if splits[index % len(splits)] == split]
    destination.write_text("\n".join(chosen) + "\n", encoding="utf-8")
