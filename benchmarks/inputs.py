"""Writes the benchmarks' inputs. They are drawn at random, so no part repeats another."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from trainshed.data.readers.lmdb import write_lmdb

_WORDS_AT_ONCE = 2_000_000
_CLICKS_IN_A_FILE = 250_000
NUMBERS, IDS = [f"n{n}" for n in range(13)], [f"c{n}" for n in range(26)]


def zipf_text(path, size, types):
    """About `size` bytes. Word n is n times rarer than the first, so more text brings more of the types."""
    if path.exists():
        return path
    chance = np.random.default_rng(size)
    letters = chance.integers(97, 123, (types, 4), np.uint8).view("S4").ravel().tolist()
    words = pa.array([letters[n][: len(str(n))].decode() + np.base_repr(n, 36).lower() for n in range(types)])
    with path.with_suffix(".part").open("wb") as file:
        while file.tell() < size:
            drawn = words.take(((types + 1) ** chance.random(_WORDS_AT_ONCE)).astype(np.int64) - 1)
            ends = np.cumsum(chance.integers(5, 40, _WORDS_AT_ONCE // 5))
            lines = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, ends[ends < _WORDS_AT_ONCE]], drawn), " ")
            file.write("".join(f"{line}\n" for line in lines.to_pylist()).encode()[: size - file.tell()])
    return path.with_suffix(".part").rename(path)


def noisy_lmdb(folder, records, shape):
    """Ten patterns under noise, so that the loss falls as it would on real images."""
    if not (folder / "data.mdb").exists():
        chance = np.random.default_rng(records)
        patterns = chance.integers(0, 40, (10, *shape), np.uint8)
        images = (
            (f"{n:08d}", patterns[n % 10] + chance.integers(0, 216, shape, np.uint8), n % 10) for n in range(records)
        )
        write_lmdb(folder / "part", images)
        (folder / "part").rename(folder / "data.mdb")
    return folder


def photographs(folder, count, side):
    """JPEGs in ten class folders. For a side of 224 they have ImageNet's usual 500 by 375 pixels."""
    if not folder.exists():
        chance, size = np.random.default_rng(count), (side * 500 // 224, side * 375 // 224)
        for number in range(count):
            patches = Image.fromarray(chance.integers(0, 200, (20, 30, 3), np.uint8)).resize(size)
            grainy = np.asarray(patches) + chance.integers(0, 56, (*size[::-1], 3), np.uint8)
            (file := folder.with_suffix(".part") / str(number % 10) / f"{number}.jpg").parent.mkdir(0o777, True, True)
            Image.fromarray(grainy).save(file, quality=90)
        folder.with_suffix(".part").rename(folder)
    return folder


def click_table(folder, rows):
    """Shaped like Criteo's log: skewed counts and ids of 8 hex digits, a tenth of them missing.

    The id columns range from 10 to a million possible values, each n times rarer than the first.
    """
    folder.mkdir(exist_ok=True)
    for first in range(0, rows, _CLICKS_IN_A_FILE):
        if (path := folder / f"part-{first:09d}.parquet").exists():
            continue
        chance, count = np.random.default_rng([rows, first]), min(_CLICKS_IN_A_FILE, rows - first)
        columns = {name: np.floor(chance.lognormal(n / 3, 1.5, count)) for n, name in enumerate(NUMBERS)}
        for name, size in zip(IDS, np.geomspace(10, 10**6, len(IDS)), strict=True):
            drawn = ((size + 1) ** chance.random(count)).astype(np.uint32) * np.uint32(2654435761)
            columns[name] = np.frombuffer(drawn.tobytes().hex().encode(), "S8").astype(str)
        table = {name: pa.array(values, mask=chance.random(count) < 0.1) for name, values in columns.items()}
        pq.write_table(pa.table(table | {"clicked": chance.random(count) < 0.25}), folder / ".part")
        (folder / ".part").rename(path)
    return folder
