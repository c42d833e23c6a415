import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.preparing import recipe_of
from trainshed.config.target import load_target
from trainshed.runs.bottleneck import time_use
from trainshed.runs.timing import ACTIVITIES, LaunchTime, Payload, Timeline
from trainshed.store import Location
from trainshed.store.records import read_record


def use_of(*workers, target="local", store="s3://bucket/store", **settings):
    def timeline(rank, fetching=0, decoding=0, **seconds):
        own = {"seconds": dict.fromkeys(ACTIVITIES, 0) | seconds, "fetching": fetching, "decoding": decoding}
        return Timeline(rank=rank, steps=10, bytes_sent=5, intervals=[], payload=Payload(), **own)

    recipe = recipe_of({"data.train": "x"} | settings)
    run = SimpleNamespace(recipe=recipe, target=load_target(target), store=Location(store))
    return time_use([LaunchTime(workers=[timeline(n, **own) for n, own in enumerate(workers)])] * 2, run)


@pytest.mark.parametrize(
    ("workers", "bottleneck", "straggler", "said"),
    [
        ([{"compute": 3, "sync": 7}] * 2, "sync", None, "sync.mode"),
        ([{"compute": 6, "data_wait": 4, "fetching": 3.5}] * 2, "data_wait", None, "fetching shards.*disks"),
        ([{"compute": 6, "data_wait": 4, "decoding": 3.5}] * 2, "data_wait", None, "decoding.*more cores"),
        ([{"compute": 6, "data_wait": 4}] * 2, "data_wait", None, "gathering"),
        ([{"compute": 5, "validation": 5}], "validation", None, "train.validate_every"),
        ([{"compute": 4, "snapshots": 6}, {"compute": 4, "sync": 1, "snapshots": 5}], "snapshots", None, "every_steps"),
        ([{"compute": 3, "sync": 7}, {"compute": 10}, {"compute": 3, "sync": 7}], "compute", 1, "else runs there"),
        ([{"compute": 3, "data_wait": 7, "fetching": 7}, {"compute": 3, "sync": 7}], "data_wait", 0, "disks"),
    ],
)
def test_the_bottleneck_is_named_with_the_setting_that_helps(workers, bottleneck, straggler, said):
    use = use_of(*workers)
    assert (use.bottleneck, use.straggler) == (bottleneck, straggler)
    assert re.search(said, f"{use.summary} {use.advice}")
    assert [(worker.total, worker.steps, worker.bytes_sent) for worker in use.workers] == [(20, 20, 10)] * len(workers)


def test_a_run_that_mostly_computes_is_told_of_no_bottleneck():
    mostly = {"compute": 68, "data_wait": 13, "sync": 10, "validation": 9}
    use = use_of(mostly, mostly)
    assert use.summary == "Computing takes 68% of the time, and nothing else holds the workers back."
    assert use.advice == ""
    assert "More workers" in use_of(mostly, target="cpu").advice
    assert "mixed_bfloat16" in use_of(mostly, target="gpu").advice


def test_advice_on_fetching_names_only_what_the_run_has():
    waits = {"compute": 5, "data_wait": 5, "fetching": 5}
    assert use_of(waits, store="/store").advice == "Put the store on a faster disk."
    assert "data.cache_gib" in use_of(waits, **{"data.cache_gib": 1}).advice
    assert "data.cache_gib" not in use_of(waits).advice


def test_nothing_is_said_of_a_run_of_a_few_seconds():
    use = use_of({"compute": 0.5, "validation": 2})
    assert (use.bottleneck, use.summary, use.advice, use.workers[0].total) == (None, "", "", 5)


def test_the_timelines_of_every_release_are_read():
    files = list(Path(__file__).parents[1].glob("released/*/*/bucket/store/runs/first/attempts/*/time/*.json"))
    assert files
    for file in files:
        stored = json.loads(file.read_text())["workers"][0]["laps"]
        assert len(read_record(Location(str(file)), LaunchTime).workers[0].intervals) == len(stored)
