"""`trainshed caffe`: CaffeOnSpark's command line."""

import logging
from typing import Annotated, Literal

import typer

from trainshed.cli.options import RunIdOption, SetOption, StoreOption, TargetOption
from trainshed.cli.run import start
from trainshed.cli.summary import print_summary
from trainshed.config.target import load_target
from trainshed.config.yaml_io import parse_overrides
from trainshed.errors import InputError
from trainshed.runs.receipts import Receipts
from trainshed.runs.run import DEFAULT_STORE
from trainshed.store import Location

log = logging.getLogger(__name__)


def caffe(
    conf: Annotated[str, typer.Option("-conf", help="The solver's prototxt.")],
    train: Annotated[bool, typer.Option("-train", help="Train.")] = False,
    test: Annotated[bool, typer.Option("-test", help="Write the TEST net's mean scores to -output.")] = False,
    features: Annotated[str, typer.Option("-features", help="Write these blobs (a,b) to -output.")] = "",
    label: Annotated[str | None, typer.Option("-label", help="Add the label to the features, by this name.")] = None,
    model: Annotated[str | None, typer.Option("-model", help="The model to write, or without -train to read.")] = None,
    output: Annotated[str, typer.Option("-output", help="Where features or scores go.")] = "output",
    output_format: Annotated[Literal["json", "parquet"], typer.Option("-outputFormat")] = "json",
    weights: Annotated[str, typer.Option("-weights", help="Start from these .caffemodel files (a,b).")] = "",
    snapshot: Annotated[str | None, typer.Option("-snapshot", help="Resume from this .solverstate.")] = None,
    devices: Annotated[int, typer.Option("-devices", min=1, help="Workers for each node.")] = 1,
    cluster_size: Annotated[int, typer.Option("-clusterSize", min=1, help="Nodes.")] = 1,
    resize: Annotated[bool, typer.Option("-resize", help="Resize images to the data layer's size.")] = False,
    connection: Annotated[str | None, typer.Option("-connection", help="Has no effect.")] = None,
    persistent: Annotated[bool, typer.Option("-persistent", help="Has no effect.")] = False,
    lmdb_partitions: Annotated[int | None, typer.Option("-lmdb_partitions", help="Has no effect.")] = None,
    sources: Annotated[
        list[str] | None, typer.Option("--source", metavar="OLD=NEW", help="Redirects a path in the solver or a net.")
    ] = None,
    target: TargetOption = "local",
    store: StoreOption = DEFAULT_STORE,
    run_id: RunIdOption = None,
    assignments: SetOption = None,
) -> None:
    """Train, test or extract features with Caffe's files and CaffeOnSpark's flags."""
    from trainshed.caffe.caffeonspark_job import CaffeJob
    from trainshed.caffe.solver_recipe import SolverRecipe

    for given, note in (
        (connection, "-connection has no effect: TensorFlow's collectives choose their own transport."),
        (persistent, "-persistent has no effect: prepared data is always kept and reused."),
        (lmdb_partitions is not None, "-lmdb_partitions has no effect: an LMDB is split by its size."),
        (test and features, "-test has no effect beside -features. The scores are in the run's result.json."),
    ):
        if given:
            log.info("note: %s", note)
    job = CaffeJob(
        solver=SolverRecipe.read(Location.parse(conf), _redirections(sources or [])),
        train=train,
        test=test,
        features=_items(features),
        label=label,
        output_format=output_format,
        model=Location.parse(model) if model else None,
        output=Location.parse(output),
        weights=tuple(map(Location.parse, _items(weights))),
        snapshot=Location.parse(snapshot) if snapshot else None,
        resize=resize,
        receipts=Receipts(Location.parse(store)),
    )
    recipe = job.recipe(parse_overrides(assignments or []))
    folder = start(recipe, load_target(target), Location.parse(store), run_id, cluster_size * devices, airflow=False)
    written = job.deliver(folder)
    print_summary(folder)
    for line in written:
        print(line)


def _items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def _redirections(pairs: list[str]) -> dict[str, str]:
    redirections = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not old or not new:
            raise InputError(f"--source {pair}: write OLD=NEW, with OLD as the solver or the net has it.")
        redirections[old] = new
    return redirections
