import pytest
import tensorflow as tf

from trainshed.config.recipe import RateSchedule
from trainshed.training.parts.rate_schedule import rate_at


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
