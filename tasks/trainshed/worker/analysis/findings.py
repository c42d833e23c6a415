"""Gathers a model's slices, importance, calibration, worst rows and reference, from one sample of a split."""

import numpy as np

from trainshed.config.recipe import Recipe
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.blocks import is_costly, most_rows
from trainshed.data.loader.row_sample import RowSample, sample_rows
from trainshed.data.scores import has_two_classes, positive_class, score_names
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field
from trainshed.data.slices import categories_of_few_values, groups_of
from trainshed.runs.analysis import Analysis, CalibrationBin, Slices, WorstRow
from trainshed.runs.decisions import Decisions, Interval
from trainshed.runs.scores import COUNT
from trainshed.training.interfaces import Array
from trainshed.worker.analysis.importance import importance_of
from trainshed.worker.analysis.reference import reference_for
from trainshed.worker.analysis.sample_scorer import Answers, SampleScorer

_COSTLY_ROWS = 1000
_DEFAULT_SLICES, _BINS, _WORST_ROWS = 4, 10, 10


def calibration_of(came_true: Array, probabilities: Array) -> list[CalibrationBin]:
    """Cuts the rows at the deciles of their probabilities, as scikit-learn's `calibration_curve` does by quantile."""
    bins = np.searchsorted(np.quantile(probabilities, np.arange(1, _BINS) / _BINS), probabilities)
    return [
        CalibrationBin(predicted=probabilities[rows].mean(), observed=came_true[rows].mean(), samples=rows.sum())
        for rows in (bins == number for number in np.unique(bins))
    ]


def _calibration(label: Field, answers: Answers, positive: int) -> list[CalibrationBin]:
    if has_two_classes(label):
        return calibration_of(answers.truth == positive, answers.of_class(positive))
    assert answers.likeliest is not None
    return calibration_of(answers.truth == answers.prediction, answers.likeliest)


def _coverage(interval: Interval, answers: Answers) -> float:
    below, above = (np.interp(answers.prediction, interval.predictions, e) for e in (interval.below, interval.above))
    return float(np.mean((answers.prediction - below <= answers.truth) & (answers.truth <= answers.prediction + above)))


def _worst_rows(label: Field, answers: Answers, sample: RowSample) -> list[WorstRow]:
    truth, chosen, of_truth = answers.truth, answers.prediction, answers.of_truth
    order = np.argsort(-np.abs(truth - chosen) if of_truth is None else of_truth, kind="stable")
    names = dict(enumerate(label.column.names or ()))
    return [
        WorstRow(
            id=str(sample.ids[row].as_py()),
            truth=f"{truth[row]:.6g}" if of_truth is None else names.get(truth[row], str(truth[row])),
            prediction=f"{chosen[row]:.6g}" if of_truth is None else names.get(chosen[row], str(chosen[row])),
            probability=None if of_truth is None else of_truth[row],
        )
        for row in order[truth[order] != chosen[order]][:_WORST_ROWS].tolist()
    ]


def _slices(recipe: Recipe, prepared: Prepared, sample: RowSample, scorer: SampleScorer, ranked: list[str]) -> Slices:
    """By default it takes the categories of few values that matter most."""
    names, gated = list(recipe.sliced_columns), dict(filter(None, [recipe.gate.sliced if recipe.gate else None]))
    # A slice's size is its rows, also where the scores are over words or pixels.
    counts_places = prepared.schema.unit != "samples"
    if recipe.evaluate.slices is None:
        few = categories_of_few_values(prepared.schema)
        ranked = [name for name in dict.fromkeys([*ranked, *few]) if name in few and name not in names]
        names += ranked[:_DEFAULT_SLICES]
    return {
        name: {
            value: scorer.scores(sample.rows(rows)) | ({COUNT: len(rows)} if counts_places else {})
            for value, rows in groups_of(prepared, sample, name, recipe.data.csv.missing, gated.get(name)).items()
        }
        for name in names
    }


def analyse(
    recipe: Recipe, prepared: Prepared, split: str, scorer: SampleScorer, decisions: Decisions, has_default_loss: bool
) -> Analysis:
    schema, manifest = prepared.schema, prepared.manifest
    is_brief = is_costly(schema) and not recipe.sliced_columns
    sample = sample_rows(prepared, split, _COSTLY_ROWS if is_brief else most_rows(schema))
    answers = scorer.answers(sample.columns)
    labels = [label for label in schema.labels if label.name in answers]
    positive = {label.name: positive_class(recipe, manifest, label) for label in labels}
    importance, reference = importance_of(prepared, sample, scorer), None
    if ours := answers.get(schema.label.name):
        # The trees have no threshold, so their accuracy would be another thing.
        names = score_names(recipe, manifest) - {"" if has_default_loss else "loss", "accuracy" if decisions else ""}
        reference = reference_for(prepared, sample, ours, positive[schema.label.name], names)
    return Analysis(
        split=split,
        samples=len(sample),
        slices=_slices(recipe, prepared, sample, scorer, list(importance)),
        importance=importance,
        calibration={
            e.name: _calibration(e, answers[e.name], positive[e.name]) for e in labels if label_kind(e).picks_one
        },
        coverage={name: _coverage(e, answers[name]) for name, e in decisions.items() if isinstance(e, Interval)},
        worst_rows=_worst_rows(labels[0], answers[labels[0].name], sample) if labels else [],
        reference=reference,
    )
