"""The work that only rank 0 does: logs metrics, calls the user's callbacks, and saves snapshots."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import keras
import tensorflow as tf

from trainshed.callbacks import Event
from trainshed.config.keras_callbacks import OWN_CALLBACK
from trainshed.config.metrics import Named
from trainshed.config.user_code import find_function
from trainshed.errors import InputError
from trainshed.launch.protocol import Job
from trainshed.store.lease import Lease
from trainshed.training.build import BuiltModel
from trainshed.training.checkpoint.async_writer import SnapshotWriter
from trainshed.training.monitoring.metrics_logger import MetricsLogger


class Chief:
    """Holds rank 0's lease, snapshot writer, metrics logger and callbacks."""

    def __init__(self, job: Job, built: BuiltModel) -> None:
        self._built, run = built, built.run
        self.lease = Lease(run.folder, job.lease)
        self.writer = SnapshotWriter(
            run.folder, self.lease, run.recipe.snapshots.keep, Path(job.scratch), job.snapshot or 0
        )
        self.metrics = MetricsLogger(
            run.recipe.train,
            built.prepared.schema.unit,
            lambda step: float(built.parts.update.learning_rate(tf.constant(step, tf.int64))),
            self._record,
        )
        self._callbacks = [load_callback(callback) for callback in run.recipe.train.callbacks]
        self.timings: Sequence[Mapping[str, float]] = ()
        self.block_steps = 1.0

    def _record(self, line: dict[str, Any]) -> None:
        self.writer.record(line)
        self.announce(line["split"], line["step"], line)

    def announce(
        self, kind: Literal["train", "validation", "snapshot", "end"], step: int, metrics: Mapping[str, Any]
    ) -> None:
        for callback in self._callbacks:
            callback(Event(kind, step, dict(metrics), self.timings, self._built.run.folder.uri, self._built.model))


def load_callback(named: Named) -> Callable[[Event], object]:
    """Imports a callback and binds its arguments.

    A class is instantiated with them and then called; a function gets them after the event.
    """
    found = find_function("train.callbacks", named.name)
    if inspect.isclass(found) and issubclass(found, keras.callbacks.Callback):
        raise InputError(
            f"train.callbacks '{named.name}' is a Keras callback, which runs only under fit(). {OWN_CALLBACK}"
        )
    try:
        inspect.signature(found).bind(*([] if inspect.isclass(found) else [None]), **named.args)
    except TypeError as error:
        raise InputError(
            f"train.callbacks '{named.name}': {error}. Write function(event, **args), or Class(**args) with __call__."
        ) from None
    if inspect.isclass(found):
        return cast(Callable[[Event], object], found(**named.args))
    return lambda event: found(event, **named.args)
