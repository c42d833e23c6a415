import json
from pathlib import Path

import pytest

from tests.support.preparing import recipe_of
from trainshed.runs.timing import ACTIVITIES, LaunchTime, Payload, Timeline, time_use
from trainshed.store import Location
from trainshed.store.records import read_record

RECIPE = recipe_of({"data.train": "x"})


def use_of(*workers):
    timelines = [
        Timeline(
            rank=n, steps=10, seconds=dict.fromkeys(ACTIVITIES, 0) | own, bytes_sent=5, intervals=[], payload=Payload()
        )
        for n, own in enumerate(workers)
    ]
    return time_use([LaunchTime(workers=timelines)] * 2, RECIPE)


@pytest.mark.parametrize(
    ("workers", "bottleneck", "straggler", "setting"),
    [
        ([{"compute": 9, "sync": 1}, {"compute": 9.5, "sync": 0.5}], "compute", None, "train.batch_size"),
        ([{"compute": 3, "sync": 7}] * 2, "sync", None, "sync.mode"),
        ([{"compute": 6, "data_wait": 4}] * 2, "data_wait", None, "data.cache_gib"),
        ([{"compute": 5, "validation": 5}], "validation", None, "train.validate_every"),
        ([{"compute": 7, "snapshots": 3}, {"compute": 7, "sync": 3}], "snapshots", None, "snapshots.every_steps"),
        ([{"compute": 3, "sync": 7}, {"compute": 10}, {"compute": 3, "sync": 7}], "compute", 1, "that node"),
        ([{"compute": 3, "data_wait": 7}, {"compute": 3, "sync": 7}], "data_wait", 0, "data.cache_gib"),
    ],
)
def test_the_bottleneck_is_named_with_the_setting_that_helps(workers, bottleneck, straggler, setting):
    use = use_of(*workers)
    assert (use.bottleneck, use.straggler) == (bottleneck, straggler)
    assert setting in use.advice
    assert [(worker.total, worker.steps, worker.bytes_sent) for worker in use.workers] == [(20, 20, 10)] * len(workers)


def test_the_timelines_of_every_release_are_read():
    files = list(Path(__file__).parents[1].glob("released/*/*/bucket/store/runs/first/attempts/*/time/*.json"))
    assert files
    for file in files:
        stored = json.loads(file.read_text())["workers"][0]["laps"]
        assert len(read_record(Location(str(file)), LaunchTime).workers[0].intervals) == len(stored)
