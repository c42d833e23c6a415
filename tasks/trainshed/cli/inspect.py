"""`trainshed runs`, `show`, `logs` and `compare`."""

import json
import logging
import time
from typing import Annotated

import typer

from trainshed.cli.options import RunArgument, StoreOption
from trainshed.cli.summary import print_table, result_lines
from trainshed.config.settings import flatten
from trainshed.data.loader.epochs import last_step
from trainshed.errors import InputError
from trainshed.launch.worker_logs import TENSORFLOW_NOISE
from trainshed.runs.lookup import named_run
from trainshed.runs.metrics_log import read_metrics, scores_in
from trainshed.runs.result import read_result
from trainshed.runs.run import DEFAULT_STORE, Run, runs_in
from trainshed.runs.scores import COUNT, describe, shown
from trainshed.runs.snapshots import Snapshots
from trainshed.store import Location
from trainshed.store.lease import is_held

_FOLLOW_SECONDS = 2.0

log = logging.getLogger(__name__)


def _status(run: Run) -> str:
    if result := read_result(run):
        return "declined" if result.declined else result.status
    return "running" if is_held(run.folder) else "unfinished"


def _step(run: Run) -> str:
    if run.recipe.train.script:
        return "-"
    result = read_result(run)
    step = result.steps if result else max((line["step"] for line in read_metrics(run.folder)), default=0)
    return f"{step:,}"


def runs(
    store: StoreOption = DEFAULT_STORE,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show only the newest.")] = 30,
) -> None:
    """List a store's runs, newest first."""
    found, unreadable = runs_in(root := Location.parse(store))
    for problem in unreadable:
        log.warning("%s", problem)
    rows = [["Run", "Status", "Planned", "Steps", "Workers", "Test"]]
    for run in found[:limit]:
        result, planned = read_result(run), run.attempt.created[:16].replace("T", " ")
        test = describe(result.test or {}) if result else ""
        rows.append([run.id, _status(run), planned, _step(run), str(run.workers), test])
    if found:
        print_table(rows)
    else:
        print(f"{root} holds no runs. Name another with --store.")
    if len(found) > limit:
        print(f"... and {len(found) - limit} older ones; raise --limit.")


def show(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    as_json: Annotated[bool, typer.Option("--json", help="Print result.json.")] = False,
) -> None:
    """Say how a run ended, or how far it has come."""
    opened = named_run(run, store)
    result = read_result(opened)
    if as_json:
        print(
            result.model_dump_json(indent=1, exclude_unset=True) if result else json.dumps({"status": _status(opened)})
        )
    elif result:
        print(*result_lines(opened.folder, result), sep="\n")
    elif opened.recipe.train.script:
        copies = len(Snapshots(opened.folder).committed_steps())
        print(f"Run {opened.id} is {_status(opened)}. Copies of its script's checkpoint folder: {copies}.")
    else:
        goal = "" if (last := last_step(opened)) is None else f" of {last:,}"
        print(f"Run {opened.id} is {_status(opened)}, at step {_step(opened)}{goal}.")
        for split in ("train", "validation"):
            for line in read_metrics(opened.folder, split)[-1:]:
                print(f"{split.title()} at step {line['step']:,}: {describe(scores_in(line))}")


def logs(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    worker: Annotated[int | None, typer.Option(min=0, metavar="RANK", help="Only this worker's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also Spark's and TensorFlow's own lines.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
) -> None:
    """Print the workers' logs."""
    opened, seen = named_run(run, store), dict[str, int]()
    opened = Run.open(opened.owner_folder) if opened.is_version else opened
    wanted = f"worker-{worker}.log" if worker is not None else "" if everything else "worker-"
    while True:
        ended = not follow or read_result(opened) is not None
        for file in (file for owner in (opened.folder, *opened.trial_folders()) for file in (owner / "logs").walk()):
            if Location(file.uri).name.startswith(wanted) and file.size > seen.get(file.uri, 0):
                with Location(file.uri).open(seen.get(file.uri, 0)) as stream:
                    data = stream.read()
                seen[file.uri] = seen.get(file.uri, 0) + len(data)
                origin = opened.folder.relative(file).replace("logs/", "").removesuffix(".log")
                for line in data.decode(errors="replace").splitlines():
                    if everything or not TENSORFLOW_NOISE.match(line):
                        print(f"[{origin}] {line}", flush=follow)
        if ended:
            break
        time.sleep(_FOLLOW_SECONDS)
    if not seen:
        raise InputError(f"The run '{opened.id}' has no such log. Try --all, or `trainshed show`.")


def compare(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two or more runs.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show runs' results side by side, with the settings in which they differ."""
    if len(names) < 2:
        raise InputError("There is nothing to compare one run with. Name two or more, or use `trainshed show`.")
    opened = [named_run(name, store) for name in names]
    results, settings = [_figures(run) for run in opened], [_settings(run) for run in opened]
    rows = [["", *(run.id for run in opened)]]
    for columns in (results, settings):
        for key in dict.fromkeys(key for column in columns for key in column):
            cells = [column.get(key, "") for column in columns]
            rows += [[key, *cells]] if columns is results or len(set(cells)) > 1 else []
    print_table(rows)


def _figures(run: Run) -> dict[str, str]:
    figures = {"status": _status(run), "steps": _step(run)}
    if result := read_result(run):
        for split, scores in (("validation", result.validation), ("test", result.test)):
            figures |= {
                f"{split} {name}": shown(name, value) for name, value in (scores or {}).items() if name != COUNT
            }
        figures["samples a second"] = "-" if run.recipe.train.script else f"{result.samples_per_second or 0:,.0f}"
        figures["seconds"] = f"{sum(result.seconds.values()):,.0f}"
    return figures


def _settings(run: Run) -> dict[str, str]:
    document = run.trained_by().recipe.model_dump(mode="json") | {"workers": run.workers, "target": run.target.name}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in flatten(document)}
