"""Writes a run's curves as a TensorBoard event file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.util.event_pb2 import Event


def write_events(lines: Iterable[Mapping[str, Any]], path: Path) -> None:
    """Writes the lines of `metrics.jsonl` as events. tf.summary would need TensorBoard itself on every node."""
    events = [Event(file_version="brain.Event:2")]
    for line in lines:
        events.append(Event(wall_time=line["time"], step=line["step"]))
        for name, value in line.items():
            if name not in ("step", "split", "time", "samples", "within") and value is not None:
                events[-1].summary.value.add(tag=f"{line['split']}/{name}", simple_value=value)
    try:
        with tf.io.TFRecordWriter(str(path)) as file:
            for event in events:
                file.write(event.SerializeToString())
    except tf.errors.OpError as error:
        raise OSError(0, error.message) from None
