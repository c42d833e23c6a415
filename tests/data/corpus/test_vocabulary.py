from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from trainshed.data.corpus.vocabulary import by_bucket, commonest

WORDS = st.text("abé語", min_size=1, max_size=3) | st.just("語" * 200)


def table_of(counts):
    return pa.table({"word": pa.array(counts, pa.string()), "count": pa.array(counts.values(), pa.int64())})


def rows_of(table):
    return list(zip(*table.to_pydict().values(), strict=True))


def ranked(parts):
    return sorted(sum(map(Counter, parts), Counter()).items(), key=lambda row: (-row[1], row[0].encode()))


@given(st.lists(st.dictionaries(WORDS, st.integers(1, 5))), st.none() | st.integers(1, 9), st.sampled_from([1, 2, 31]))
def test_the_commonest_of_each_bucket_hold_the_commonest_of_all(parts, limit, buckets):
    shuffled = [piece for part in parts for piece in by_bucket(table_of(part), buckets)]
    best = [commonest((table for bucket, table in shuffled if bucket == own), limit) for own in range(buckets)]
    assert rows_of(commonest(best, limit)) == ranked(parts)[:limit]


def test_counts_take_memory_for_the_distinct_words_and_not_for_the_parts():
    chance = np.random.default_rng(0)
    part = {f"w{number}": count for number, count in enumerate(chance.integers(1, 1000, 100_000).tolist())}
    table, held = table_of(part), []

    def parts():
        for _ in range(40):
            held.append(pa.total_allocated_bytes())
            yield table

    assert rows_of(commonest(parts(), None)) == [(word, 40 * count) for word, count in ranked([part])]
    assert max(held) - held[0] < 10 * table.nbytes
