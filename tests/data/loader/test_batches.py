import numpy as np
import pytest

from tests.support.data import make_lmdb, pictures
from tests.support.preparing import IMAGES, prepare, prepare_in_small_shards, recipe_of
from trainshed.data.loader.batches import open_batches
from trainshed.data.loader.node_cache import NodeCache
from trainshed.data.loader.shard_cache import ShardCache
from trainshed.store import Location


@pytest.fixture(scope="module")
def prepared(spark, tmp_path_factory):
    return prepare_in_small_shards(spark, tmp_path_factory.mktemp("images"))


@pytest.mark.parametrize("workers", [1, 3, 7])
def test_scoring_meets_each_record_once(prepared, tmp_path, workers):
    recipe = recipe_of({"data.train": "x", "train.batch_size": 16})
    batches = open_batches(prepared, "train", recipe, 0, 1, tmp_path)
    shares = [batches.scoring(rank, workers) for rank in range(workers)]
    np.testing.assert_array_equal(np.concatenate([b["image"] for share in shares for b in share]), IMAGES)


def test_a_cache_smaller_than_the_data_still_serves_all_of_it(prepared, s3, tmp_path):
    for file in prepared.folder.walk():
        (s3 / prepared.folder.relative(file)).upload(file.uri)
    cache = ShardCache(type(prepared).open(s3), "train", tmp_path, limit_bytes=1)
    assert len(cache.shards) > 2
    for _ in range(2):
        np.testing.assert_array_equal(np.concatenate([cache[n]["image"] for n in range(len(cache.shards))]), IMAGES)
    assert len(list(tmp_path.rglob("*.arrow"))) == 1


def test_in_an_epoch_each_worker_fetches_about_its_own_share_into_a_small_cache(spark, s3, tmp_path, monkeypatch):
    source = make_lmdb(tmp_path / "many", *pictures(4000))
    recipe = recipe_of({"data.train": source, "train.batch_size": 4, "data.cache_gib": 40_000 / 2**30})
    local = prepare(spark, tmp_path, {"data.train": source}, piece_bytes=8000)
    for file in local.folder.walk():
        (s3 / local.folder.relative(file)).upload(file.uri)
    shards, fetched, download = local.manifest.splits["train"].shards, [], Location.download
    monkeypatch.setattr(Location, "download", lambda self, path: (fetched.append(self.name), download(self, path)))
    assert sum(shard.size for shard in shards) > 8 * 40_000

    (scratch := tmp_path / "scratch").mkdir()
    streamed = open_batches(type(local).open(s3), "train", recipe, 1, 4, scratch)
    for first in range(0, 1000, 5):
        batches = range(first, first + 5)
        expected = open_batches(local, "train", recipe, 1, 4, tmp_path).training(batches)
        np.testing.assert_array_equal(streamed.training(batches)["image"], expected["image"])
        assert sum(size for _, size, _ in NodeCache(scratch, None)._held()) <= 40_000
    assert len(shards) / 4 <= len(fetched) <= len(shards) / 4 + 3


@pytest.mark.parametrize("order", ["shuffled", "source"])
def test_a_few_batches_sample_a_sorted_split_evenly_unless_its_order_is_to_be_kept(spark, tmp_path, order):
    images, labels = pictures(200)
    source = make_lmdb(tmp_path / "sorted", images, np.sort(labels))
    settings = {"data.validation": source, "data.order": order, "train.batch_size": 10}
    settings["data.train"] = make_lmdb(tmp_path / "others", *pictures(8, seed=1))
    batches = open_batches(prepare(spark, tmp_path, settings), "validation", recipe_of(settings), 0, 1, tmp_path)

    def sampled(workers, column):
        shares = (batches.scoring(rank, workers, most=2, ids=True) for rank in range(workers))
        return [value for share in shares for batch in share for value in batch[column].tolist()]

    assert np.bincount(sampled(1, "label")).tolist() == ([5] * 4 if order == "shuffled" else [20])
    assert sampled(1, "SampleID") == sampled(3, "SampleID") == sorted(set(sampled(1, "SampleID")))
