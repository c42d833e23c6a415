"""Writes the benchmarks' inputs. They are drawn at random, so no part repeats another."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.readers.lmdb import write_lmdb

_WORDS_AT_ONCE = 2_000_000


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
