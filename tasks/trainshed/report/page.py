"""Fills in `report.html`. Jinja escapes every value, so users' text stays text."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from trainshed.config.prices import estimate
from trainshed.config.yaml_io import dump_yaml
from trainshed.data.shards.prepared import DATA_PROFILE, Manifest
from trainshed.report import charts
from trainshed.runs.metrics_log import read_metrics
from trainshed.runs.result import Result
from trainshed.runs.run import Run
from trainshed.runs.scores import COUNT, describe, shown
from trainshed.runs.stage_results import EvaluateResult
from trainshed.runs.timing import ACTIVITIES
from trainshed.spark.sizing import lay_out
from trainshed.store.records import read_record

_TEMPLATE = Path(__file__).with_name("report.html.jinja")


def reproducing_command(run: Run) -> str:
    # Python's own session and mpirun are no targets that `run` could be given.
    target = run.target.kind if run.target.name in ("session", "mpi") else run.target.name
    where = ["--target", target, "--workers", str(run.workers), "--store", run.store.uri]
    return shlex.join(["trainshed", "run", (run.folder / "run.yaml").uri, *where])


def _cost(run: Run) -> str:
    if run.target.emr is None or run.target.emr.cluster_id:
        return "No cluster was rented."
    cost = estimate(run.target.emr, lay_out(run.target, run.workers).nodes)
    hours = (datetime.now(UTC) - datetime.fromisoformat(run.attempt.created)) / timedelta(hours=1)
    if cost.unpriced:
        return f"Unknown: there is no price for {', '.join(cost.unpriced)}."
    return (
        f"About ${cost.most * hours:,.2f}: {hours:.2f} hours since it was planned, at ${cost.most:,.2f} an hour on "
        f"demand ({cost.table.region} prices as of {cost.table.as_of}). Storage and traffic are left out."
    )


def report_page(run: Run, result: Result) -> str:
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters.update(number="{:,.0f}".format, share="{:.1%}".format, describe=describe, shown=shown)
    trained, evaluated = run.trained_by(), run.find_result(EvaluateResult)
    data = read_record(run.folder / DATA_PROFILE, Manifest)
    scores = {
        name: shown(name, value) for name, value in (result.test or result.validation or {}).items() if name != COUNT
    }
    return jinja.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        run=run,
        result=result,
        scores=scores,
        intervals={
            name: f"{shown(name, low)} to {shown(name, high)}"
            for name, (low, high) in result.intervals.get("test" if result.test else "validation", {}).items()
        },
        baseline={name: shown(name, value) for name, value in (result.baseline or {}).items()},
        activities=ACTIVITIES,
        size=(charts.WIDTH, charts.HEIGHT, charts.PLOT_HEIGHT),
        plots=charts.plots(evaluated.charts) if evaluated else [],
        curves=charts.curves(read_metrics(trained.folder)),
        lanes=charts.lanes(trained.launch_times()),
        confusion=charts.confusion(
            evaluated.confusion if evaluated else (), data.data_schema.label.column.names if data else None
        ),
        evaluated=evaluated,
        sampled_text=evaluated.sampled_text if evaluated else None,
        restarts=run.restart_causes(),
        cost=_cost(run),
        data=data,
        schema=data.data_schema if data else None,
        command=reproducing_command(run),
        recipe=dump_yaml(run.recipe.model_dump(mode="json", exclude_defaults=True)),
    )
