import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import make_lmdb, pictures
from tests.support.preparing import prepare, recipe_of
from trainshed.data.batches import open_batches
from trainshed.data.shard_cache import ShardCache
from trainshed.recipe import RateSchedule, Transform
from trainshed.store import Location
from trainshed.training.agenda import Agenda
from trainshed.training.feed import ImageFeed
from trainshed.training.objective import cross_entropy
from trainshed.training.schedule import rate_at
from trainshed.training.supply import Supply

IMAGES, LABELS = pictures(101, (6, 5, 3))


@pytest.fixture(scope="module")
def prepared(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    overrides = {"data.train": make_lmdb(folder / "train", IMAGES, LABELS), "data.order": "source"}
    return prepare(spark, folder, overrides, piece_bytes=8000)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ({"warmup": 4}, {0: 0.25, 3: 1, 99: 1}),
        ({"kind": "step", "every": 10, "gamma": 0.5}, {9: 1, 10: 0.5, 29: 0.25}),
        ({"kind": "step", "every": 10, "start": 40, "gamma": 0.5}, {0: 1, 39: 1, 40: 0.5, 50: 0.25}),
        ({"kind": "multistep", "at": [5, 8]}, {4: 1, 5: 0.1, 8: 0.01}),
        ({"kind": "inverse", "gamma": 0.01, "power": 2}, {0: 1, 100: 0.25}),
        ({"kind": "polynomial", "horizon": 10, "power": 2}, {5: 0.25, 50: 0}),
        ({"kind": "cosine", "horizon": 12, "warmup": 2}, {2: 1, 7: 0.5, 50: 0}),
    ],
)
def test_schedules(schedule, rates):
    found = {step: float(rate_at(tf.constant(step, tf.int64), 2.0, RateSchedule(**schedule))) / 2 for step in rates}
    assert found == pytest.approx(rates)


@pytest.mark.parametrize(
    ("spread", "rows", "gpu"), [(1, 3, False), (30, 3, False), (1000, 3, False), (1, 0, False), (30, 3, True)]
)
def test_our_cross_entropy_is_tensorflows(monkeypatch, spread, rows, gpu):
    monkeypatch.setattr("trainshed.training.objective.on_gpu", lambda: gpu)
    random = np.random.default_rng(0)
    logits = tf.constant(random.normal(0, spread, (rows, 4, 7)), tf.float32)
    labels, weights = tf.constant(random.integers(0, 7, (rows, 4)), tf.int32), random.random((rows, 4))

    @tf.function(autograph=False)
    def losses_and_gradient(loss, logits):
        losses = loss(logits=logits, labels=labels) * weights
        return losses, tf.gradients(losses, logits)[0]

    ours, theirs = (
        losses_and_gradient(loss, logits) for loss in (cross_entropy, tf.nn.sparse_softmax_cross_entropy_with_logits)
    )
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)


@pytest.mark.parametrize(
    ("mean", "expected"), [("pixel", IMAGES.mean(0)), ("channel", IMAGES.mean((0, 1, 2))), ([1, 2, 3], [1, 2, 3])]
)
def test_scoring_and_the_published_layers_take_the_central_crop(prepared, mean, expected):
    feed = ImageFeed(Transform(mean=mean, scale=0.5, crop=(3, 3), mirror=True), prepared)
    published = IMAGES.astype(np.float32)
    for layer in feed.layers():
        published = layer(published)
    for images in (feed({"image": IMAGES, "label": LABELS}, False)["image"], published):
        np.testing.assert_allclose(images, ((IMAGES - np.array(expected)) * 0.5)[:, 1:4, 1:4], atol=1e-4)


def test_training_draws_every_crop_mirrored_and_not(prepared, tmp_path):
    batches = open_batches(prepared, "train", recipe_of({"data.train": "x", "train.batch_size": 101}), 0, 1, tmp_path)
    batch = {name: column[0] for name, column in batches.training(range(1)).items()}
    fed = ImageFeed(Transform(crop=(4, 4), mirror=True), prepared)(batch, True)["image"].numpy()
    ways = list(itertools.product(range(3), range(2), (1, -1)))
    found = [
        next(way for way in ways if (image[way[0] :, way[1] :][:4, :4][:, :: way[2]] == crop).all())
        for image, crop in zip(IMAGES, fed, strict=True)
    ]
    assert set(found) == set(ways)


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
        assert sum(file.stat().st_size for file in scratch.rglob("*.arrow")) <= 40_000
    assert len(shards) / 4 <= len(fetched) <= len(shards) / 4 + 3


@given(st.integers(1, 60), st.integers(1, 7), st.integers(1, 20), st.lists(st.integers(1, 30), min_size=1))
def test_what_is_due_does_not_depend_on_how_steps_are_grouped(last, round_every, every, lengths):
    agenda, step, validated = Agenda(last, round_every, every, None), 0, set()
    for length in itertools.cycle(lengths):
        first, step = step, agenda.stretch_end(step, length)
        assert not any(agenda.ends_round(passed) for passed in range(first + 1, step))
        if agenda.ends_round(step) and agenda.validation_due(step):
            validated.add(step)
        if step == last:
            break
    wanted = (-(-multiple // round_every) * round_every for multiple in range(every, last, every))
    assert validated == {min(step, last) for step in wanted} | {last}


def stretches(agenda, start, paces, accumulate=1):
    numbered = SimpleNamespace(training=lambda batches: {"number": np.array(batches)})
    supply, step = Supply(numbered, agenda, accumulate, start), start
    for longest in itertools.cycle(paces):
        steps, columns = supply.take(step, longest)
        assert steps.start == step < steps.stop <= step + longest
        assert columns["number"].numpy().tolist() == list(range(step * accumulate, steps.stop * accumulate))
        yield steps
        if (step := steps.stop) == agenda.last_step:
            return


@given(st.integers(0, 9), st.none() | st.integers(1, 7), st.lists(st.integers(1, 30), min_size=1), st.integers(1, 3))
def test_every_step_is_supplied_once_at_any_pace(start, round_every, paces, accumulate):
    taken = stretches(Agenda(43, round_every, 11, None), start, paces, accumulate)
    assert [step for steps in taken for step in steps] == list(range(start, 43))


@pytest.mark.parametrize("step_seconds", [0.007, 0.03, 0.1, 0.45])
def test_workers_do_not_meet_within_a_short_round(step_seconds):
    agenda = Agenda(205, 10, None, None)
    ends = [steps.stop for steps in stretches(agenda, 0, [int(agenda.pace(step_seconds, 1000))])]
    assert ends == [1, *range(10, 201, 10), 205]


@pytest.mark.parametrize(
    ("round_every", "step_seconds", "step_bytes", "steps"),
    [(None, 0.1, 1000, 5), (500, 0.1, 1000, 50), (10, 0.1, 2**23, 4)],
)
def test_a_stretch_is_bounded_in_time_and_memory(round_every, step_seconds, step_bytes, steps):
    assert Agenda(1000, round_every, None, None).pace(step_seconds, step_bytes) == steps
