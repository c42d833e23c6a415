"""Names what holds a run back, where mending it would matter, and the settings that would help."""

from collections.abc import Sequence
from statistics import fmean, median

from trainshed.runs.run import Run
from trainshed.runs.timing import ACTIVITIES, Activity, LaunchTime, TimeUse, WorkerTime

# A shorter run spends its time on what happens once, such as the first validation.
_SHORTEST_SECONDS = 10.0
# The shares of the training time from which a cause is worth naming.
_STRAGGLING, _NOTABLE = 0.15, 0.25
_OWN_WORK: tuple[Activity, ...] = ("data_wait", "compute")


def time_use(launches: Sequence[LaunchTime], run: Run) -> TimeUse | None:
    timelines = [timeline for launch in launches for timeline in launch.workers if timeline.steps]
    if not timelines:
        return None
    workers = [
        WorkerTime.sum_of([timeline for timeline in timelines if timeline.rank == rank])
        for rank in sorted({timeline.rank for timeline in timelines})
    ]
    found = TimeUse(workers=workers, payload=timelines[-1].payload)
    if fmean(worker.total for worker in workers) < _SHORTEST_SECONDS:
        return found
    return _with_straggler(found, run) or _with_bottleneck(found, run)


def _with_straggler(found: TimeUse, run: Run) -> TimeUse | None:
    """Waiting for a straggler counts as the others' synchronisation, so it is looked for first."""
    slowest = max(found.workers, key=lambda worker: sum(worker.seconds[activity] for activity in _OWN_WORK))
    if not (others := [worker for worker in found.workers if worker is not slowest]):
        return None
    # For each step, since a resume may have had other workers.
    pace = fmean(worker.total / worker.steps for worker in found.workers)
    excess = {
        activity: slowest.seconds[activity] / slowest.steps - median(it.seconds[activity] / it.steps for it in others)
        for activity in _OWN_WORK
    }
    if (delay := sum(excess.values()) / pace) <= _STRAGGLING:
        return None
    cause = max(excess, key=excess.__getitem__)
    fault, advice = "computes", "See what else runs there, and choose a train.batch_size that the workers share evenly."
    if cause == "data_wait":
        fault, advice = "reads its data", _reading([slowest], run)[1]
    summary = f"Worker {slowest.rank} is a straggler: it {fault} slowly, and the others wait for it"
    said = {"summary": f"{summary} {delay:.0%} of the time.", "advice": advice}
    return found.model_copy(update={"bottleneck": cause, "straggler": slowest.rank} | said)


def _with_bottleneck(found: TimeUse, run: Run) -> TimeUse:
    total, sync = sum(worker.total for worker in found.workers), run.recipe.sync
    shares = {activity: sum(it.seconds[activity] for it in found.workers) / total for activity in ACTIVITIES}
    cause = max((activity for activity in ACTIVITIES if activity != "compute"), key=shares.__getitem__)
    if shares[cause] < _NOTABLE:
        summary = f"Computing takes {shares['compute']:.0%} of the time, and nothing else holds the workers back."
        return found.model_copy(update={"bottleneck": "compute", "summary": summary, "advice": _computing(run)})
    fewer_rounds = "Raise sync.every" + ("." if sync.compression else ", or set sync.compression to float16.")
    no_all_reduce = "Set sync.mode to average with sync.every auto, or raise train.accumulate."
    name, advice = {
        "data_wait": _reading(found.workers, run),
        "sync": ("synchronisation", no_all_reduce if sync.mode == "allreduce" else fewer_rounds),
        "validation": ("validation", "Raise train.validate_every, or set train.validation_batches."),
        "snapshots": ("taking snapshots", "Raise snapshots.every_steps or snapshots.every_minutes."),
    }[cause]
    summary = f"The bottleneck is {name}, with {shares[cause]:.0%} of the time."
    return found.model_copy(update={"bottleneck": cause, "summary": summary, "advice": advice})


def _computing(run: Run) -> str:
    if run.target.gpus and run.recipe.train.precision == "float32":
        return "On GPUs, train.precision mixed_bfloat16 is usually faster."
    # More workers on one machine would share the same cores.
    return "" if run.target.is_this_machine else "More workers with a larger train.batch_size would be faster."


def _reading(workers: Sequence[WorkerTime], run: Run) -> tuple[str, str]:
    """Returns what the workers wait for when they wait for data, and the advice on it."""
    waited = sum(worker.seconds["data_wait"] for worker in workers)
    cores = "Give each worker more cores"
    if 2 * sum(worker.decoding for worker in workers) > waited:
        return "decoding and augmenting images", f"{cores}, or use smaller images or fewer augmentations."
    if 2 * sum(worker.fetching for worker in workers) <= waited:
        return "gathering the batches' rows", f"{cores}, and enough memory to hold the prepared data."
    if run.store.local_path:
        return "reading the shards", "Put the store on a faster disk."
    if run.recipe.data.cache_gib:
        return "fetching shards from the store", "Raise data.cache_gib or remove it, so that each is fetched once."
    return "fetching shards from the store", "Give the nodes disks that hold the shards, and keep the store near them."
