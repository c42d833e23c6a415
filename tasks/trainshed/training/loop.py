"""The one training loop: restore, take steps up to the target, and validate and save when that is due."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.data.batches import open_batches
from trainshed.data.order import share
from trainshed.data.shard_cache import Columns
from trainshed.errors import TrainshedError
from trainshed.messages import Job, Phase, Timed
from trainshed.run import Run
from trainshed.scores import means_of
from trainshed.snapshots import Progress, Snapshots, Standing
from trainshed.store import Location
from trainshed.timing import Payload
from trainshed.training.agenda import Agenda
from trainshed.training.assembly import Assembly, assemble_job
from trainshed.training.calibration import measured_interval
from trainshed.training.chief import Chief
from trainshed.training.devices import configure_devices
from trainshed.training.reporter import Reporter
from trainshed.training.scoring import Scorer
from trainshed.training.state import TrainingState, describe_layers, load_arrays
from trainshed.training.step import Stepper, Stretch
from trainshed.training.stopwatch import FIGURES, Stopwatch
from trainshed.training.supply import Supply
from trainshed.training.sync import synchronisation
from trainshed.training.team import Team

_TIMELINE_SECONDS = 10.0

log = logging.getLogger(__name__)


def train(job: Job, reporter: Reporter) -> dict[str, Any]:
    configure_devices(job)
    with reporter.during(Phase.JOINING):
        # TensorFlow holds Python's lock while it waits for the others, so this is the last word until they come.
        reporter.beat()
        team = Team(job, Run.open(job.run_uri).recipe.sync.shared_memory)
    # TensorFlow's server has just taken SIGTERM for itself.
    reporter.catch_signals()
    reporter.phase = Phase.BUILDING
    loop = Loop(job, team, assemble_job(job), reporter)
    loop.restore()
    loop.run()
    return {"step": loop.step}


def diverged(step: int, what: str) -> TrainshedError:
    return TrainshedError(
        f"training diverged at step {step}: {what} is not finite (NaN or infinity). No snapshot holds it. "
        "Lower train.learning_rate or set train.clip_norm, in a new run."
    )


class Loop:
    def __init__(self, job: Job, team: Team, assembly: Assembly, reporter: Reporter) -> None:
        self._job, self._team, self._assembly, self._reporter = job, team, assembly, reporter
        self._recipe = recipe = assembly.run.recipe
        model, parts, prepared = assembly.model, assembly.parts, assembly.prepared
        rows = share(recipe.train.batch_size, team.rank, team.size)
        self._scratch = Path(job.scratch)
        self._batches = {
            split: open_batches(prepared, split, recipe, team.rank, team.size, self._scratch)
            for split in prepared.manifest.splits.keys() - {"test"}
        }
        self._sync = sync = synchronisation(team, recipe.sync, model, parts.update, len(rows) / recipe.train.batch_size)
        self._stepper = Stepper(team, model, parts, sync, recipe, len(rows))
        self._state = TrainingState(
            team, model, parts.update.variables, sync.update_state_is_local, sync.variables, self._stepper.state, rows
        )
        validation = self._batches.get("validation")
        self._scorer = Scorer(parts, validation, reporter) if validation else None
        self._stopwatch = Stopwatch(team.bytes_sent)
        self._chief = Chief(job, assembly) if team.is_chief else None
        self.step = job.snapshot or 0
        self._standing = Standing()
        self._saved_at = self._timeline_sent = time.monotonic()

    def restore(self) -> None:
        earlier_interval = None
        if self._job.snapshot is None:
            earlier = self._recipe.train.init_from
            self.step = self._assembly.parts.start(Location(earlier).local_copy(self._scratch) if earlier else None)
            with self._reporter.during(Phase.WAITING):
                self._state.adopt_chiefs_weights()
        else:
            snapshots = Snapshots(self._assembly.run.folder)
            snapshot = snapshots.read(self._job.snapshot)
            arrays = load_arrays(snapshots.fetch(snapshot, self._scratch))
            self._state.restore(self._assembly.prepared.folder.name, snapshot, arrays)
            self._standing, earlier_interval = snapshot.standing, snapshot.sync_every
        self._set_rate_factor()
        self._agenda = Agenda.of(self._recipe, earlier_interval or self._interval(), self._scorer is not None)
        self._sync.begin()
        self._stepper.marker.assign(2 * self.step)
        self._reporter.read_marker = lambda: int(self._stepper.marker.numpy())

    def _interval(self) -> int | None:
        settings = self._recipe.sync
        if settings.mode == "allreduce":
            return None
        if settings.every != "auto":
            return settings.every
        self._sync.begin()
        batches = self._batches["train"].training(range(self._recipe.train.accumulate))
        votes = self._votes(False, 0)
        with self._reporter.during(Phase.TRAINING):
            return measured_interval(
                self._team,
                settings.mode,
                self._state.variables,
                lambda: self._stepper.take(self.step, batches, votes),
                self._sync.end_round,
            )

    def _set_rate_factor(self) -> None:
        if set_factor := self._assembly.parts.set_rate_factor:
            set_factor(self._standing.rate_factor)

    @property
    def _finished(self) -> bool:
        return self.step >= self._agenda.last_step or self._standing.exhausts(self._recipe.train.patience)

    def run(self) -> None:
        self._reporter.phase = Phase.TRAINING
        supply = Supply(self._batches["train"], self._agenda, self._recipe.train.accumulate, self.step)
        longest, stop = 1, False
        while not (stop or self._finished):
            began = time.monotonic()
            with self._reporter.during(Phase.READING), self._stopwatch.timing("data_wait"):
                steps, batches = supply.take(self.step, longest)
            asked_to_stop, save, longest = self._take(steps, batches, began)
            if self._agenda.ends_round(self.step):
                stop = asked_to_stop
                self._end_round(save, stop)
            self._stopwatch.lap(len(steps))
            if stop or self._finished or time.monotonic() - self._timeline_sent > _TIMELINE_SECONDS:
                self._send_timeline()
        if self.step != self._job.snapshot:
            self._save()
        if self._recipe.train.callbacks:
            with self._reporter.during(Phase.WAITING):
                self._note_figures(self._team.sum_now([self._own_figures()])[0])
        if self._chief:
            with self._reporter.during(Phase.SAVING):
                self._chief.saver.wait()
                self._chief.announce("end", self.step, {})

    def _end_round(self, save: bool, stop: bool) -> None:
        with self._reporter.during(Phase.WAITING), self._stopwatch.timing("sync"):
            self._sync.end_round()
        with self._stopwatch.timing("validation"):
            improved = self._agenda.validation_due(self.step) and self._validate()
        if (save or improved or self._agenda.snapshot_due(self.step)) and not (stop or self._finished):
            with self._stopwatch.timing("snapshots"):
                self._save()

    def _own_figures(self) -> NDArray[Any]:
        """Each worker fills in its own row, so their sum is the whole table."""
        table = np.zeros((self._team.size, len(FIGURES)))
        table[self._team.rank] = self._stopwatch.figures
        return table.ravel()

    def _note_figures(self, table: NDArray[Any]) -> None:
        if self._chief:
            self._chief.figures = [
                dict(zip(FIGURES, row, strict=True)) for row in table.reshape(-1, len(FIGURES)).tolist()
            ]

    def _votes(self, overdue: bool, pace: float) -> list[float]:
        return [self._reporter.stop_requested, overdue, pace, *self._own_figures()]

    def _take(self, steps: range, batches: Columns, began: float) -> tuple[bool, bool, int]:
        """Whether to stop, whether to save, and how long a stretch should be: the same on every worker."""
        minutes = self._recipe.snapshots.every_minutes
        overdue = minutes is not None and time.monotonic() - self._saved_at > 60 * minutes
        votes = self._votes(overdue, self._chief.pace) if self._chief else self._votes(False, 0)
        waited = self._team.seconds_in_sums()
        stretch = self._stepper.take(steps.start, batches, votes)
        self._stopwatch.book("sync", self._team.seconds_in_sums() - waited)
        self._reporter.note_progress()
        _check_finite(steps, stretch)
        self.step = steps.stop
        if self._chief:
            size = sum(column.shape.num_elements() * column.dtype.size for column in batches.values())
            self._chief.pace = self._agenda.pace((time.monotonic() - began) / len(steps), size / len(steps))
            self._note_figures(stretch.votes[3:])
            self._chief.meter.trained(steps, stretch.sums)
        stop, save, pace = stretch.votes[:3]
        return stop > 0, save > 0, max(1, int(pace))

    def _send_timeline(self) -> None:
        weights = sum(math.prod(weight.shape) * 4 for weight in self._assembly.model.trainable_weights)
        dense, sparse = map(int, self._stepper.gradient_bytes.numpy())
        payload = Payload(weights=weights, dense_gradients=dense, sparse_gradients=sparse)
        self._reporter.send(Timed(timeline=self._stopwatch.timeline(self._team.rank, payload)))
        self._timeline_sent = time.monotonic()

    def _validate(self) -> bool:
        """Whether this is the best score so far."""
        assert self._scorer is not None
        began = time.monotonic()
        own = self._scorer.sums(self._team.rank, self._team.size, self._recipe.train.validation_batches)
        with self._reporter.during(Phase.WAITING):
            (totals,) = self._team.sum_now([np.array(list(own.values()))])
        means = means_of(dict(zip(own, totals.tolist(), strict=True)), self._assembly.prepared.manifest.is_text)
        if not math.isfinite(means["loss"]):
            raise diverged(self.step, "the validation loss")
        self._standing = self._standing.after(self.step, means["loss"])
        if self._chief:
            self._chief.meter.validated(self.step, means, time.monotonic() - began)
        if (factor := self._recipe.train.lr_schedule.on_rise) and self._agenda.is_regular_validation(self.step):
            before, self._standing = self._standing, self._standing.lowered_on_rise(means["loss"], factor)
            self._set_rate_factor()
            if self._chief and self._standing.rate_factor < before.rate_factor:
                log.info("The validation loss rose, so the learning rate is multiplied by %g.", factor)
        return self._standing.best_step == self.step

    def _save(self) -> None:
        with self._reporter.during(Phase.WAITING):
            arrays = self._state.capture()
        if self._chief:
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise diverged(self.step, "a weight or the optimizer's state")
            progress = Progress(
                step=self.step,
                workers=self._team.size,
                data=self._assembly.prepared.folder.name,
                layers=describe_layers(self._assembly.model),
                standing=self._standing,
                samples_per_second=self._chief.meter.samples_per_second,
                sync_every=self._agenda.round_every,
            )
            with self._reporter.during(Phase.SAVING):
                if self._agenda.snapshot_due(self.step) or self._finished:
                    self._chief.lease.check()
                    self._assembly.parts.export(self._assembly.run.folder / "exports", self.step)
                self._chief.saver.save(progress, arrays)
                self._chief.announce("snapshot", self.step, {})
        self._saved_at = time.monotonic()


def _check_finite(steps: range, stretch: Stretch) -> None:
    bad_losses = ~np.isfinite(stretch.sums["loss"])
    for index in np.flatnonzero(bad_losses | stretch.bad_gradients):
        raise diverged(steps[index] + 1, "the loss" if bad_losses[index] else "a gradient")
