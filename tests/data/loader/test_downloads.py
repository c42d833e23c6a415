"""What a worker downloads of data that is too large to fetch anew in each epoch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trainshed.data.loader.node_cache import NodeCache
from trainshed.data.loader.sample_order import RecordOrder, fixed_streams, share
from trainshed.store import Location

SIZES, BATCH = np.random.default_rng(0).integers(28, 36, 8192).tolist(), 512


@pytest.mark.parametrize("workers", [1, 3, 8, 64, 100, 256])
def test_a_worker_downloads_about_what_it_uses_and_nothing_in_the_second_epoch(workers):
    order, sizes = RecordOrder(SIZES, BATCH, 0, True, fixed_streams(len(SIZES), workers)), np.array(SIZES)
    batches = sum(SIZES) // BATCH
    epochs = range(batches + 1), range(batches + 1, 2 * batches)
    for rank in {0, workers // 2, workers - 1}:
        rows = share(BATCH, rank, workers)
        first, second = (order.records(order.places(each, rows))[0] for each in epochs)
        assert sizes[np.unique(first)].sum() <= 1.1 * first.size
        assert not np.setdiff1d(second, first).size
        assert not np.array_equal(first, second)


def test_with_fixed_streams_an_epoch_still_meets_each_record_once():
    sizes = [5, 7, 3, 9] * 10
    order = RecordOrder(sizes, 12, 0, True, 3)
    for epoch in range(3):
        shards, rows = order.records(order.places(range(20 * epoch, 20 * epoch + 20), range(12)))
        assert len(set(zip(shards.ravel(), rows.ravel(), strict=True))) == sum(sizes)


def test_the_workers_of_a_node_download_a_shard_once_and_the_least_recently_used_goes(s3, tmp_path, monkeypatch):
    for name in "abc":
        (s3 / name).write(name.encode() * 10)
    fetched, download = [], Location.download
    monkeypatch.setattr(Location, "download", lambda self, path: (fetched.append(self.name), download(self, path)))
    caches = [NodeCache(tmp_path, 20) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert {path.read_text() for path in pool.map(lambda cache: cache.fetch(s3 / "a", 10), caches)} == {"a" * 10}
    for cache, name in zip(caches, "baca", strict=True):
        cache.fetch(s3 / name, 10)
    caches[0].fetch(s3 / "b", 10)
    assert fetched == ["a", "b", "c", "b"]
