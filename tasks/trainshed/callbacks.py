"""What a user's callback is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    """A point in training, passed to each callback in `train.callbacks`.

    Callbacks run on the chief (rank 0) while the other workers wait. An exception fails the run.

    Attributes:
        kind: `train` (every `log_every` steps), `validation`, `snapshot` (handed to the uploader) or `end`.
        step: The number of steps taken.
        metrics: For `train` and `validation`, the line of `metrics.jsonl`. Otherwise empty.
        workers: By rank, the seconds so far in `data_wait`, `compute`, `sync`, `validation` and `snapshots`, and
            `bytes_sent`.
        run_uri: The run's folder.
        model: The Keras model in training. Do not change its weights: the workers' copies would then differ.

    Example:
        # train.callbacks: [{name: "hooks:notify", args: {channel: training}}]
        def notify(event, channel):
            if event.kind == "validation":
                print(channel, event.step, event.metrics["loss"])
    """

    kind: Literal["train", "validation", "snapshot", "end"]
    step: int
    metrics: Mapping[str, Any]
    workers: Sequence[Mapping[str, float]]
    run_uri: str
    model: Any
