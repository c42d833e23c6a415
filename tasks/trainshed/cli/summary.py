"""Formats a run's result, and tables, for the terminal."""

from collections.abc import Iterator, Sequence

from trainshed.data.shards.prepared import DATA_PROFILE, Manifest
from trainshed.errors import TrainshedError
from trainshed.runs.class_scores import answers_in_words
from trainshed.runs.findings import Finding
from trainshed.runs.result import REPORT, RESULT, Result, Trial
from trainshed.runs.run import Run
from trainshed.runs.scores import COUNT, describe, headed_by
from trainshed.runs.stage_results import EvaluateResult
from trainshed.store import Location
from trainshed.store.records import read_record

_LISTED_INPUTS = 5


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(rows), sep="\n")


def print_findings(findings: Sequence[Finding]) -> None:
    """Prints the findings as a table, and then raises if a check has failed."""
    print_table([[finding.state, finding.subject, finding.text] for finding in findings])
    if failed := [finding.subject for finding in findings if finding.state == "FAILED"]:
        raise TrainshedError(f"These checks failed: {', '.join(failed)}.")


def _trial_row(trial: Trial) -> list[str]:
    outcome = trial.error.partition(". ")[0][-80:] if trial.error else describe(trial.validation or {})
    return [str(trial.number), *map(str, trial.settings.values()), trial.status, f"{trial.steps:,}", outcome]


def _findings(run: Run, result: Result) -> Iterator[str]:
    evaluated, data = run.find_result(EvaluateResult), read_record(run.folder / DATA_PROFILE, Manifest)
    if not (evaluated and data):
        return
    if evaluated.analysis and (reference := evaluated.analysis.reference) and reference.verdict not in result.warnings:
        yield f"Reference: {reference.verdict}"
    label = data.data_schema.label
    yield from (f"Answers: {each}" for each in answers_in_words(evaluated, label.name, label.column.names))
    if important := [name for name, rise in result.importance.items() if rise > 0][:_LISTED_INPUTS]:
        yield f"Important: {', '.join(important)}"


def result_lines(run_folder: Location, result: Result) -> Iterator[str]:
    if result.trials:
        header = ["Trial", *result.trials[0].settings, "Status", "Steps", "Validation"]
        yield from table_lines([header, *map(_trial_row, result.trials)])
    ending = f", stopping early; the model is that of step {result.model_step}" if result.stopped_early else ""
    if not result.stopped_early and result.model_step not in (None, result.steps):
        ending = f"; the model is that of step {result.model_step}, which scored best"
    run = Run.open(run_folder)
    # With a rare class, accuracy must not be the first thing that is read.
    first = result.headline if result.headline not in ("accuracy", "rmse", "perplexity") else None
    data = read_record(run.folder / DATA_PROFILE, Manifest)
    unit = data.data_schema.label.fitted.get("unit", "samples") if data else "samples"
    length = "" if run.recipe.train.script else f" after {result.steps:,} steps"
    yield f"Run {run.id} {result.status}{length}{ending}."
    if result.error:
        yield f"Error: {result.error}"
    if result.time and result.time.summary:
        yield f"Time:  {result.time.summary} {result.time.advice}".rstrip()
    if result.validation and not result.test:
        scores = describe(headed_by(first, result.validation), result.intervals.get("validation", {}))
        yield f"Validation: {scores} on {result.validation[COUNT]:,} {unit}"
    if result.test:
        counted = f" on {result.test[COUNT]:,} {unit}" if COUNT in result.test else ""
        yield f"Test:  {describe(headed_by(first, result.test), result.intervals.get('test', {}))}{counted}"
    for split, rows in result.not_scored.items():
        yield f"Not scored: {rows:,} of the {split} rows, which training has seen"
    if result.baseline:
        yield f"Baseline: {describe(result.baseline)}, ignoring the inputs"
    yield from _findings(run, result)
    if result.latest:
        yield f"Latest: {describe(result.latest)}, from the model before, on this run's data"
    if result.drifted:
        yield f"Drift: {', '.join(result.drifted)}"
    yield from (f"Warning: {warning}" for warning in result.warnings)
    yield f"Report: {run.owner_folder / REPORT}"
    if result.promotion and not result.declined:
        yield f"Promotion: {result.promotion.reason}"
    if result.declined:
        yield f"Model: not published. {result.declined} To publish it all the same: trainshed promote {run.id}"
    elif result.published:
        yield f"Model: {run_folder / 'model'}"


def print_summary(run_folder: Location) -> None:
    result = read_record(run_folder / RESULT, Result)
    if result is None:
        raise TrainshedError(f"{run_folder} has no result: the run did not finish.")
    result.raise_if_failed()
    print(*result_lines(run_folder, result), sep="\n")
