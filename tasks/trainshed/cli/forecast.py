"""The table by which `trainshed plan` predicts time and cost."""

from dataclasses import replace
from datetime import timedelta

from trainshed.cli.summary import table_lines
from trainshed.config.prices import estimate
from trainshed.config.recipe import Recipe, Sync
from trainshed.config.target import Target
from trainshed.data.loader.epochs import last_step, settled
from trainshed.errors import InputError
from trainshed.runs.forecast import Forecast, bits_per_second
from trainshed.runs.result import succeeded_result
from trainshed.runs.run import Run
from trainshed.spark.sizing import lay_out

_SIZES = (1, 2, 4, 8, 16, 32, 64)


def _cost(target: Target, workers: int, seconds: float) -> str:
    if target.emr is None:
        return "-"
    try:
        cost = estimate(target.emr, lay_out(target, workers).nodes)
    except InputError:
        return "too many"
    return "unknown" if cost.unpriced else f"${cost.most * seconds / 3600:,.2f}"


def _sustained_bandwidth(target: Target) -> str:
    """Returns the lowest bandwidth among the target's instance types: a ring is as slow as its slowest link."""
    rates = [target.emr.hardware[kind].gbit for kind in target.emr.instance_types] if target.emr else []
    return f"{min(filter(None, rates), default=10):g}gbit"


def _describe_sync(forecast: Forecast, workers: int, sync: Sync) -> str:
    every = f" every {forecast.interval(workers, sync)}" if sync.mode != "allreduce" else ""
    wire = f", {sync.compression}" if sync.compression else ""
    return f"{sync.mode}{every}{wire} ({forecast.efficiency(workers, sync):.0%})"


def forecast_lines(recipe: Recipe, target: Target, workers: int, measured: Run, bandwidth: str | None) -> list[str]:
    if recipe.train.script or measured.recipe.train.script:
        raise InputError("The steps of a train.script are not timed, so nothing can be predicted. Remove --from-run.")
    times, trained = succeeded_result(measured).time, measured.trained_by()
    if times is None:
        raise InputError(f"The run '{measured.id}' took too few steps to be timed. Name one of ten steps or more.")
    bandwidth, train = bandwidth or _sustained_bandwidth(target), recipe.train
    forecast = replace(
        Forecast.of(times, bits_per_second(bandwidth), bool(target.gpus)),
        workers_per_host=lay_out(target, 1).workers_per_node if target.emr else 1,
        overlaps=train.jit is not True,
    )
    rows_each = settled(trained).train.batch_size * trained.recipe.train.accumulate / len(times.workers)
    batch = train.worker_batch_size * workers if train.worker_batch_size else settled(measured, recipe).train.batch_size
    # Epochs are counted on the measured run's data.
    planned = last_step(measured, recipe.model_copy(update={"train": train.model_copy(update={"batch_size": batch})}))
    total = (planned or 0) * train.accumulate * batch
    table = [["Workers", "Batch", "Steps", "Time", "Efficiency", "Cost", "Advised"]]
    for size in sorted({*_SIZES, workers}):
        steps = total / (rows_each * size)
        seconds = steps * forecast.step_seconds(size, recipe.sync)
        figures = [f"{rows_each * size:,.0f}", f"{steps:,.0f}", str(timedelta(seconds=round(seconds)))]
        figures += [f"{forecast.efficiency(size, recipe.sync):.0%}", _cost(target, size, seconds)]
        table.append([str(size), *figures, _describe_sync(forecast, size, forecast.advised(size))])
    other = (
        []
        if measured.target.name == target.name
        else [f"It ran on '{measured.target.name}', not '{target.name}', whose speed may differ."]
    )
    return [
        f"Predictions for {recipe.sync.mode} at {bandwidth}, from run {measured.id}: {forecast.compute_seconds:.3g} s "
        f"a step of {rows_each:g} rows a worker, and {times.payload.weights / 1e6:,.2f} MB of weights.",
        *other,
        *table_lines(table),
        "Each row trains on as many samples as the recipe does. Start-up, validation and evaluation come on top.",
    ]
