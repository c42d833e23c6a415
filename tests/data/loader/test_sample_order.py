import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainshed.data.loader.sample_order import RecordOrder, first_token, share
from trainshed.data.shards.permutation import permute, uniform

orders = st.builds(
    RecordOrder,
    shard_rows=st.lists(st.integers(1, 60), min_size=1, max_size=6),
    batch_size=st.integers(1, 150),
    seed=st.integers(0, 2**32 - 1),
    shuffled=st.booleans(),
)


def records(order, batches, rows=None):
    shards, offsets = order.records(order.places(batches, range(order.batch_size) if rows is None else rows))
    return np.cumsum([0, *order.shard_rows])[shards] + offsets


@given(st.integers(1, 3000), st.integers(0, 2**63 - 1))
def test_permute_is_a_permutation(size, key):
    assert sorted(permute(np.arange(size), size, key)) == list(range(size))


@given(orders)
def test_every_epoch_holds_each_record_once(order):
    total = sum(order.shard_rows)
    stream = records(order, range(3 * total // order.batch_size + 1)).ravel()
    for epoch in stream[: 3 * total].reshape(3, total):
        assert (sorted(epoch) if order.shuffled else list(epoch)) == list(range(total))


@given(orders, st.integers(0, 10**9), st.lists(st.integers(1, 7), min_size=1, max_size=4))
def test_neither_the_workers_nor_a_resume_change_a_batch(order, first, worker_counts):
    whole = records(order, range(first, first + len(worker_counts)))
    for offset, workers in enumerate(min(count, order.batch_size) for count in worker_counts):
        step = range(first + offset, first + offset + 1)
        shares = [records(order, step, share(order.batch_size, rank, workers))[0] for rank in range(workers)]
        assert list(np.concatenate(shares)) == list(whole[offset])
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_epochs_and_seeds_differ_and_neighbours_part():
    first, second = records(RecordOrder([500, 500], 50, 0, True), range(40)).reshape(2, 1000)
    other_seed = records(RecordOrder([500, 500], 50, 1, True), range(20)).ravel()
    assert max((first == second).mean(), (first == other_seed).mean(), (abs(np.diff(first)) == 1).mean()) < 0.02


def test_a_worker_reads_about_its_own_share_of_the_shards():
    order = RecordOrder([100] * 256, 128, 0, True)
    for rank in range(4):
        shards, _ = order.records(order.places(range(200), share(128, rank, 4)))
        assert len(np.unique(shards)) <= 256 / 4 + 1


def test_rows_of_text_read_on_from_batch_to_batch():
    assert [[first_token(100, 3, 40, batch, row) for batch in range(3)] for row in range(3)] == [
        [0, 40, 80],
        [33, 73, 13],
        [66, 6, 46],
    ]


def test_the_order_that_stored_runs_resume_with_never_changes():
    assert records(RecordOrder([7, 5, 9], 4, 3, True), range(5, 8)).tolist() == [
        [5, 5, 8, 15],
        [3, 4, 13, 20],
        [1, 7, 16, 14],
    ]
    assert (uniform(3, [0, 1, 2]) * 2**24).tolist() == [12373501, 12362754, 2322888]
