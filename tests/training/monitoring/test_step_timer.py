import json

from trainshed.report.trace import spans_of
from trainshed.runs.timing import Payload
from trainshed.training.monitoring.step_timer import StepTimer


def test_a_long_run_keeps_all_its_time_in_few_intervals(monkeypatch):
    now = [0.0]
    for clock in ("monotonic", "time"):
        monkeypatch.setattr(f"trainshed.training.monitoring.step_timer.time.{clock}", lambda: now[0])
    watch = StepTimer(lambda: now[0])
    for _ in range(20_001):
        now[0] += 0.5
        watch.book("sync", 0.125)
        watch.end_interval(3)
    timeline = watch.timeline(0, Payload())
    assert (timeline.steps, timeline.seconds["sync"], timeline.seconds["compute"]) == (60_000, 2500, 7500)
    assert 100 < len(timeline.intervals) <= 512
    assert len(json.dumps(timeline.model_dump())) < 60_000
    spans = list(spans_of(timeline))
    assert sum(seconds for *_, seconds in spans) == 10_000 == spans[-1][1] + spans[-1][2] - spans[0][1]
