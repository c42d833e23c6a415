"""The training loop: restores, takes steps up to the target, and validates and saves when that is due."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.data.loader.sample_order import fixed_streams, share
from trainshed.data.loader.shard_cache import Columns
from trainshed.errors import InputError, TrainshedError
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, Timed
from trainshed.runs.scores import score_of
from trainshed.runs.snapshots import EarlyStoppingState, MeasuredCompilation, Progress, Snapshots
from trainshed.runs.timing import Payload
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.training.build import BuiltModel
from trainshed.training.checkpoint import rank_files
from trainshed.training.checkpoint.pieces import Arrays, load_arrays
from trainshed.training.checkpoint.state import TrainingState, describe_layers
from trainshed.training.chief import Chief
from trainshed.training.devices import on_gpu
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.distributed.sync import synchronisation
from trainshed.training.distributed.sync_interval import measured_interval, median_seconds
from trainshed.training.evaluator import Evaluator
from trainshed.training.images.batches import open_batches
from trainshed.training.inspection import restoring
from trainshed.training.monitoring.step_timer import TIMINGS, StepTimer
from trainshed.training.prefetcher import Prefetcher
from trainshed.training.step import ControlFlags, Stepper, StepResults
from trainshed.training.step_planner import StepPlanner
from trainshed.training.xla import fastest

_TIMELINE_SECONDS = 10.0

log = logging.getLogger(__name__)


def diverged(step: int, what: str) -> TrainshedError:
    return TrainshedError(
        f"training diverged at step {step}: {what} is not finite (NaN or infinity). No snapshot holds it. "
        "Lower train.learning_rate or set train.clip_norm, in a new run."
    )


class Loop:
    """One worker's training loop. Call `restore`, then `run`."""

    def __init__(self, job: Job, collectives: Collectives, built: BuiltModel, reporter: Reporter) -> None:
        self._job, self._collectives, self._built, self._reporter = job, collectives, built, reporter
        self._recipe = recipe = built.run.recipe
        model, parts, prepared = built.model, built.parts, built.prepared
        rows = share(recipe.train.batch_size, collectives.rank, collectives.size)
        self._scratch = Path(job.scratch)
        self._snapshots, disk = Snapshots(built.run.folder), Path(job.node_scratch or job.scratch)
        self._resumed = None if job.snapshot is None else self._snapshots.read(job.snapshot)
        shards = len(prepared.manifest.splits["train"].shards)
        self._streams = self._resumed.streams if self._resumed else fixed_streams(shards, collectives.size)
        self._batches = {
            split: open_batches(prepared, split, recipe, collectives.rank, collectives.size, disk, self._streams)
            for split in prepared.manifest.splits.keys() - {"test"}
        }
        changed = built.step_state(collectives.size)
        built.share_loss(collectives)
        self._sync = sync = synchronisation(
            collectives, recipe.sync, model, parts.update, changed.statistics, len(rows) / recipe.train.batch_size
        )
        self._stepper = Stepper(collectives, model, parts, changed, sync, recipe, len(rows))
        self._state = TrainingState(
            collectives,
            model,
            parts.update,
            parts.update.variables,
            sync.update_state_is_local,
            sync.variables,
            self._stepper.state,
            rows,
        )
        validation = self._batches.get("validation")
        self._evaluator = Evaluator(parts, prepared.schema, validation, reporter) if validation else None
        self._timer = StepTimer(collectives.bytes_sent)
        self._chief = Chief(job, built) if collectives.is_chief else None
        self.step = job.snapshot or 0
        self._early_stopping = EarlyStoppingState()
        self._saved_at = self._timeline_sent = time.monotonic()

    def restore(self) -> None:
        """Loads the job's snapshot, or sets up a new run if it has none."""
        earlier_interval = None
        if (snapshot := self._resumed) is None:
            earlier = self._recipe.train.init_from
            self.step = self._built.parts.start(Location(earlier).local_copy(self._scratch) if earlier else None)
            with self._reporter.during(Phase.WAITING):
                self._state.adopt_chiefs_weights()
        else:
            arrays = load_arrays(self._snapshots, snapshot, self._scratch, self._collectives.rank)
            self._state.restore(self._built.prepared.folder.name, snapshot, arrays)
            self._early_stopping, earlier_interval = snapshot.early_stopping, snapshot.sync_every
        self._set_rate_factor()
        self._compilation = self._choose_compilation()
        self._planner = StepPlanner.of(
            self._recipe, earlier_interval or self._sync_interval(), self._evaluator is not None
        )
        self._sync.begin()
        self._stepper.marker.assign(2 * self.step)
        self._reporter.read_marker = lambda: int(self._stepper.marker.numpy())

    def _choose_compilation(self) -> MeasuredCompilation | None:
        """Times each way to take a step between hosts, and undoes those steps. A resume keeps the earlier choice."""
        if self._collectives.hosts == 1:
            return None
        batches, flags = self._batches["train"].training(range(self._recipe.train.accumulate)), self._flags()
        with self._reporter.during(Phase.TRAINING), restoring(self._stepper.state):
            ways = self._stepper.ways(batches)
        if len(ways) == 1:
            return None
        layout = {"workers": self._collectives.size, "hosts": self._collectives.hosts}
        chosen = self._resumed.compilation if self._resumed else None
        if chosen is None or chosen.way not in ways or chosen != chosen.model_copy(update=layout):
            seconds = {}
            for way in ways:
                self._stepper.use(way)
                with self._reporter.during(Phase.TRAINING), restoring(self._state.variables):
                    seconds[way] = median_seconds(lambda: self._stepper.take(self.step, batches, flags))
            chosen = MeasuredCompilation(way=fastest(seconds, self._collectives), **layout)
        self._stepper.use(chosen.way)
        return chosen

    def _sync_interval(self) -> int | None:
        """Returns the steps between averaging rounds, or None if every step all-reduces."""
        settings = self._recipe.sync
        if settings.mode == "allreduce":
            return None
        if settings.every != "auto":
            return settings.every
        self._sync.begin()
        batches = self._batches["train"].training(range(self._recipe.train.accumulate))
        flags = self._flags()
        with self._reporter.during(Phase.TRAINING):
            return measured_interval(
                self._collectives,
                settings.mode,
                self._state.variables,
                lambda: self._stepper.take(self.step, batches, flags),
                self._sync.end_round,
            )

    def _set_rate_factor(self) -> None:
        if set_factor := self._built.parts.set_rate_factor:
            set_factor(self._early_stopping.rate_factor)

    @property
    def _finished(self) -> bool:
        return self.step >= self._planner.last_step or self._early_stopping.exhausts(self._recipe.train.patience)

    def run(self) -> None:
        self._reporter.phase = Phase.TRAINING
        prefetcher = Prefetcher(self._batches["train"], self._planner, self._recipe.train.accumulate, self.step)
        longest, stop = 1, False
        while not (stop or self._finished):
            began = time.monotonic()
            with self._reporter.during(Phase.READING), self._timer.waiting_for_data():
                steps, batches = prefetcher.take(self.step, longest)
            flags = self._take_block(steps, batches, began)
            longest = 1 if self._collectives.sizes_vary else max(1, int(flags.block_steps))
            if self._planner.ends_round(self.step):
                stop = flags.stop
                self._end_round(flags.save, stop)
            self._timer.end_interval(len(steps))
            if stop or self._finished or time.monotonic() - self._timeline_sent > _TIMELINE_SECONDS:
                self._send_timeline()
        if self.step != self._job.snapshot:
            self._save()
        if self._recipe.train.callbacks:
            with self._reporter.during(Phase.WAITING):
                self._note_timings(self._collectives.all_reduce_now([self._own_timings()])[0].tolist())
        if self._chief:
            with self._reporter.during(Phase.SAVING):
                self._chief.writer.wait()
                self._chief.announce("end", self.step, {})

    def _end_round(self, save: bool, stop: bool) -> None:
        with self._reporter.during(Phase.WAITING), self._timer.timing("sync"):
            self._sync.end_round()
        with self._timer.timing("validation"):
            improved = self._planner.validation_due(self.step) and self._validate()
        if (save or improved or self._planner.snapshot_due(self.step)) and not (stop or self._finished):
            with self._timer.timing("snapshots"):
                self._save()

    def _own_timings(self) -> NDArray[Any]:
        """Returns a flat table with only this worker's row filled in, so that an all-reduce gives the whole table."""
        table = np.zeros((self._collectives.size, len(TIMINGS)))
        table[self._collectives.rank] = self._timer.timings
        return table.ravel()

    def _note_timings(self, table: Sequence[float]) -> None:
        if self._chief:
            self._chief.timings = [
                dict(zip(TIMINGS, row, strict=True)) for row in np.reshape(table, (-1, len(TIMINGS))).tolist()
            ]

    def _flags(self) -> ControlFlags:
        minutes, chief = self._recipe.snapshots.every_minutes, self._chief
        overdue = minutes is not None and time.monotonic() - self._saved_at > 60 * minutes
        return ControlFlags(
            stop=self._reporter.stop_requested,
            save=overdue and chief is not None,
            block_steps=chief.block_steps if chief else 0,
            timings=self._own_timings().tolist(),
        )

    def _take_block(self, steps: range, batches: Columns, began: float) -> ControlFlags:
        """Takes a block of steps, and returns the control flags that all workers agree on."""
        waited = self._collectives.seconds_in_all_reduce()
        results = self._stepper.take(steps.start, batches, self._flags())
        self._timer.book("sync", self._collectives.seconds_in_all_reduce() - waited)
        self._reporter.note_progress()
        _check_finite(steps, results)
        self.step = steps.stop
        if self._chief:
            size = sum(column.shape.num_elements() * column.dtype.size for column in batches.values())
            self._chief.block_steps = self._planner.block_steps(
                (time.monotonic() - began) / len(steps), size / len(steps), on_gpu()
            )
            self._note_timings(results.flags.timings)
            self._chief.metrics.trained(steps, results.sums)
        return results.flags

    def _send_timeline(self) -> None:
        weights = sum(math.prod(weight.shape) * 4 for weight in self._built.model.trainable_weights)
        dense, sparse = map(int, self._stepper.gradient_bytes.numpy())
        payload = Payload(weights=weights, dense_gradients=dense, sparse_gradients=sparse)
        self._reporter.send(Timed(timeline=self._timer.timeline(self._collectives.rank, payload)))
        self._timeline_sent = time.monotonic()

    def _validate(self) -> bool:
        """Runs validation, and returns whether `train.monitor` is the best so far."""
        assert self._evaluator is not None
        began, train = time.monotonic(), self._recipe.train
        with self._state.averaged():
            own = self._evaluator.totals(self._collectives.rank, self._collectives.size, train.validation_batches)
        with self._reporter.during(Phase.WAITING):
            totals = self._collectives.all_reduce_now(own)
        means = self._evaluator.scores(totals)
        if not math.isfinite(means["loss"]):
            raise diverged(self.step, "the validation loss")
        sign = 1 if train.mode_of(train.monitor) == "min" else -1
        cost = sign * score_of(means, train.monitor, "train.monitor")
        if not math.isfinite(cost):
            raise InputError(f"train.monitor: '{train.monitor}' is not finite at step {self.step}. Name another score.")
        self._early_stopping = self._early_stopping.after(self.step, cost)
        if self._chief:
            self._chief.metrics.validated(self.step, means, time.monotonic() - began)
        if (factor := self._recipe.train.lr_schedule.on_rise) and self._planner.is_regular_validation(self.step):
            before = self._early_stopping
            self._early_stopping = before.lowered_on_rise(means["loss"], factor)
            self._set_rate_factor()
            if self._chief and self._early_stopping.rate_factor < before.rate_factor:
                log.info("The validation loss rose, so the learning rate is multiplied by %g.", factor)
        return self._early_stopping.best_step == self.step

    def _finite(self, arrays: Arrays) -> Arrays:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise diverged(self.step, "a weight or the optimizer's state")
        return arrays

    def _save(self) -> None:
        own = None
        if self._state.update_is_local:
            with self._reporter.during(Phase.SAVING):
                lease, arrays = Lease(self._built.run.folder, self._job.lease), self._finite(self._state.own_arrays())
                own = rank_files.upload_own(self._snapshots, self.step, arrays, self._scratch, lease)
        with self._reporter.during(Phase.WAITING):
            by_rank = rank_files.everyones(self._collectives, own) if self._state.update_is_local else []
            if on_gpu() and self._stepper.gradient_bytes.numpy()[1]:
                # A GPU adds repeated rows up in any order, so the workers' embeddings drift apart by rounding.
                self._state.adopt_chiefs_weights()
            pieces = self._state.capture()
        if self._chief:
            progress = Progress(
                step=self.step,
                workers=self._collectives.size,
                data=self._built.prepared.folder.name,
                layers=describe_layers(self._built.model),
                early_stopping=self._early_stopping,
                samples_per_second=self._chief.metrics.samples_per_second,
                sync_every=self._planner.round_every,
                streams=self._streams,
                compilation=self._compilation,
            )
            with self._reporter.during(Phase.SAVING):
                if self._planner.snapshot_due(self.step) or self._finished:
                    self._chief.lease.check()
                    self._built.parts.export(self._built.run.folder / "exports", self.step)
                self._chief.writer.save(progress, map(self._finite, pieces), by_rank)
                self._chief.announce("snapshot", self.step, {})
        self._saved_at = time.monotonic()


def _check_finite(steps: range, results: StepResults) -> None:
    bad_losses = ~np.isfinite(results.sums["loss"])
    if bad := np.flatnonzero(bad_losses | results.bad_gradients).tolist():
        raise diverged(steps[bad[0]] + 1, "the loss" if bad_losses[bad[0]] else "a gradient")
