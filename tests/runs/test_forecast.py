from dataclasses import replace

import pytest

from trainshed.config.recipe import Sync
from trainshed.runs.forecast import Forecast, interval_for
from trainshed.runs.timing import Payload


@pytest.mark.parametrize(
    ("round_seconds", "mode", "every"),
    [(0, "average", 1), (0.009, "average", 20), (9, "average", 50), (9, "diloco", 500)],
)
def test_the_interval_keeps_rounds_to_a_twentieth_of_the_time(round_seconds, mode, every):
    assert interval_for(0.01, round_seconds, mode) == every


def test_slower_links_are_advised_to_talk_less():
    payload = Payload(weights=10**7, dense_gradients=10**7)
    advised = [Forecast(0.15, payload, rate, on_gpus=True).advised(8) for rate in (1e10, 1.5e9, 2e8, 1e7)]
    assert [(sync.mode, sync.compression) for sync in advised] == [
        ("allreduce", None),
        ("allreduce", "float16"),
        ("average", None),
        ("diloco", "float16"),
    ]
    slow = Forecast(0.1, payload, 1e8, on_gpus=True)
    assert slow.efficiency(1, Sync()) == 1
    assert slow.all_reduce_seconds(2, Sync()) == pytest.approx(0.8, rel=0.1)
    assert slow.all_reduce_seconds(64, Sync()) == pytest.approx(2 * slow.all_reduce_seconds(2, Sync()), rel=0.05)


@pytest.mark.parametrize(("bits_per_second", "measured"), [(1e9, 0.2266), (1e8, 1.0661)])
def test_the_lstms_measured_steps_on_limited_links_are_predicted(bits_per_second, measured):
    payload = Payload(weights=18_606_400, dense_gradients=10_606_400, sparse_gradients=160_800)
    assert Forecast(0.0805, payload, bits_per_second).step_seconds(2, Sync()) == pytest.approx(measured, rel=0.05)


def test_gradients_that_travel_during_the_backward_pass_cost_no_time():
    resnet_50 = Forecast(0.18, Payload(weights=102 * 10**6, dense_gradients=102 * 10**6), 5e9, on_gpus=True)
    assert replace(resnet_50, overlaps=False).efficiency(8, Sync()) == pytest.approx(0.37, abs=0.01)
    assert resnet_50.efficiency(8, Sync()) == pytest.approx(0.47, abs=0.01)
    assert replace(resnet_50, workers_per_host=8).efficiency(8, Sync()) > 0.95
