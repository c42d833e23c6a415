"""`trainshed predict` and `trainshed generate`."""

import csv
from typing import Annotated, Any, Literal

import typer

from trainshed.cli.model_process import run_with_model
from trainshed.cli.options import RunArgument, StoreOption, TargetOption, WorkersOption
from trainshed.config.prediction import Prediction
from trainshed.config.settings import validate
from trainshed.config.target import load_target
from trainshed.config.yaml_io import parse_overrides
from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.prepared import trained_schema
from trainshed.errors import InputError
from trainshed.orchestration.local.connection import acting_for
from trainshed.runs.lookup import named_run
from trainshed.runs.result import refuse_script_run, succeeded_result
from trainshed.runs.run import DEFAULT_STORE
from trainshed.stages.runner.prediction_run import run_prediction
from trainshed.store import Location

_SET_HELP = "data.encoding or a key of data.csv, for an input that is written otherwise than in training."


def _names(listed: str) -> list[str]:
    """Splits at commas. A name that holds one is quoted, as in a CSV file."""
    return [name.strip() for name in next(csv.reader([listed], skipinitialspace=True)) if name.strip()]


def predict(
    run: RunArgument,
    inputs: Annotated[list[str] | None, typer.Argument(metavar="INPUT...", help="Files, folders or globs.")] = None,
    sql: Annotated[str | None, typer.Option(metavar="QUERY", help="Score a query's rows instead.")] = None,
    output: Annotated[str | None, typer.Option(metavar="URI", help="A new folder; by default one in the run.")] = None,
    layers: Annotated[str, typer.Option(metavar="A,B", help="Write these layers' outputs instead.")] = "",
    keep: Annotated[str, typer.Option(metavar="A,B", help="Copy these columns of the input to the output.")] = "",
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
    output_format: Annotated[Literal["json", "parquet"], typer.Option("--format")] = "json",
    target: TargetOption = "local",
    workers: WorkersOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Score new data with a run's model and its own preprocessing, on Spark."""
    if bool(inputs) == bool(sql):
        raise InputError("predict takes either files or --sql QUERY. Give one of them.")
    given: dict[str, Any] = {
        "inputs": inputs or {"sql": sql},
        "output": output,
        "layers": _names(layers),
        "keep": _names(keep),
    }
    given |= {"format": output_format, "overrides": parse_overrides(assignments or [])}
    with acting_for(where := load_target(target)):
        asked = validate(Prediction, {"model": named_run(run, store).folder.uri} | given, "predict")
        if where.kind == "emr":
            from trainshed.orchestration.local.embedded import predict_on_embedded_airflow

            folder, predicted = predict_on_embedded_airflow(asked, Location.parse(store), where, workers)
        else:
            folder, predicted = run_prediction(asked, Location.parse(store), where, workers)
    print(f"Wrote {predicted.rows:,} rows to {folder}")


def generate(
    run: RunArgument,
    prompt: Annotated[str, typer.Option(help="The words that each sentence starts with, or what to answer.")] = "",
    count: Annotated[int, typer.Option(min=1, help="How many sentences.")] = 5,
    temperature: Annotated[float, typer.Option(min=0, max=100, help="0 always takes the likeliest word.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same sentences.")] = 0,
    max_words: Annotated[int, typer.Option(min=1, help="Where a text is cut off, in tokens.")] = 50,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Sample text from a run's language model."""
    opened = named_run(run, store)
    refuse_script_run(opened, "generate")
    succeeded_result(opened)
    if not label_kind(trained_schema(opened).label).generates:
        raise InputError(f"The run '{opened.id}' did not train a language model. Use `trainshed predict` on it.")
    run_with_model("generate", "Sampling text", opened.folder, prompt, count, temperature, seed, max_words)
