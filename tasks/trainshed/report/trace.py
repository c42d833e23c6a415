"""An attempt's stages and its workers' time, in the trace event format that Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from trainshed.runs.run import CLUSTER_STAGES, Run
from trainshed.runs.timing import ACTIVITIES, Activity, Timeline

_STAGES_TRACK = 1


def spans_of(timeline: Timeline) -> Iterator[tuple[Activity, float, float]]:
    """Yields each activity with its start and length.

    An interval holds many steps, so its activities are shown as one total each.
    """
    end = 0.0
    for interval in timeline.intervals:
        end = max(end, interval.start)
        for activity, seconds in zip(ACTIVITIES, interval.seconds, strict=True):
            if seconds:
                yield activity, end, seconds
                end += seconds


def trace_of(run: Run) -> bytes:
    spans = [
        (_STAGES_TRACK, stage, outcome.began, outcome.seconds)
        for stage in CLUSTER_STAGES
        if (outcome := run.outcome(stage)) and outcome.began
    ]
    tracks = {_STAGES_TRACK: "stages"}
    for launch in run.trained_by().launch_times():
        for timeline in launch.workers:
            track = _STAGES_TRACK + 1 + timeline.rank
            tracks[track] = f"worker {timeline.rank}"
            spans += [(track, *span) for span in spans_of(timeline)]
    origin = min((start for _, _, start, _ in spans), default=0.0)
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": run.id}}]
    events += [{"ph": "M", "pid": 1, "tid": n, "name": "thread_name", "args": {"name": tracks[n]}} for n in tracks]
    for track, name, start, seconds in spans:
        # Both ends are rounded alike, since Perfetto drops a span that overlaps its neighbour.
        first, last = round((start - origin) * 1e6), round((start + seconds - origin) * 1e6)
        events.append({"ph": "X", "pid": 1, "tid": track, "name": name, "ts": first, "dur": last - first})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()
