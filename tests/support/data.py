"""Tiny data sets, written as users' tools write them."""

import gzip
import io
import struct
from collections import Counter
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

from trainshed.config.data import Csv
from trainshed.data.readers.image_records import pixels_of
from trainshed.data.readers.lmdb import write_lmdb
from trainshed.data.readers.rows import ReadOptions

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not beside the checkout")


def pictures(count, shape=(8, 8, 1), classes=4, seed=0):
    """Noisy copies of one pattern for each class, sorted by class."""
    patterns = np.random.default_rng(99).integers(0, 160, (classes, *shape))
    labels = np.arange(count) * classes // count
    noise = np.random.default_rng(seed).integers(0, 96, (count, *shape))
    return (patterns[labels] + noise).astype(np.uint8), labels


def make_lmdb(folder, images, labels):
    write_lmdb(folder / "data.mdb", ((f"{n:08d}", image, int(labels[n])) for n, image in enumerate(images)))
    return folder


def read_images(pieces, folder):
    """The pixels, with colours as RGB, and the label of each record in some readers' pieces."""
    tables = (table for piece in pieces for table in piece.batches(ReadOptions(None, (), Csv(), 2**20), folder))
    return [(pixels_of(row["image"], False)[0], row["label"]) for table in tables for row in table.to_pylist()]


def make_raw_lmdb(folder, records):
    with lmdb.open(str(folder), map_size=2**28) as database, database.begin(write=True) as transaction:
        for number, record in enumerate(records):
            transaction.put(b"%08d" % number, record)
    return folder


def make_idx(folder, images, labels, name="train"):
    folder.mkdir(parents=True, exist_ok=True)
    header = struct.pack(">4I", 0x803, *images.shape[:3])
    (folder / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + images.tobytes()))
    (folder / f"{name}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(labels)) + bytes(list(labels)))
    return folder / f"{name}-images-idx3-ubyte.gz"


def encoded(pixels, kind="PNG", mode=None):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    buffer = io.BytesIO()
    (image.convert(mode) if mode else image).save(buffer, kind)
    return buffer.getvalue()


def make_image_folder(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / f"class{label}" / f"{number:08d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(image))
    return folder


def sentences(count, words=30, seed=0):
    """Each word mostly follows the one before it, so there is something to learn."""
    random = np.random.default_rng(seed)
    walks = (np.cumsum(random.choice([1, 1, 1, 2, 7], random.integers(2, 12))) % words for _ in range(count))
    return [" ".join(f"w{word}" for word in walk) for walk in walks]


def make_text(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def unigram_perplexity(train, test):
    """Over words and ends of sentences, as ours is. A word that training lacks counts as seen once."""
    counts = Counter(word for line in train for word in (*line.split(), None))
    total = counts.total()
    return np.exp(-np.mean([np.log(max(counts[word], 1) / total) for line in test for word in (*line.split(), None)]))
