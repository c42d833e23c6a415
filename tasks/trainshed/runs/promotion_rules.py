"""Decides whether a model has earned it to become its recipe's latest, and says why in words."""

from dataclasses import dataclass

from trainshed.config.metric_names import Mode
from trainshed.config.recipe import Gate
from trainshed.runs.analysis import FEWEST_ROWS_OF_A_SLICE
from trainshed.runs.baseline import no_better_than
from trainshed.runs.promotion import Latest, is_other_model
from trainshed.runs.scores import COUNT, describe, is_better, score_of
from trainshed.runs.stage_results import Comparison, EvaluateResult


@dataclass(frozen=True)
class Verdict:
    has_earned_it: bool
    reason: str


def _compared(current: Latest, comparison: Comparison | None) -> Comparison | str:
    """Returns the comparison with the model that is the latest now, or why there is none."""
    if comparison is None or comparison.latest != current.weights_sha256:
        return f"Run {current.run_id} became the latest after this one was scored. Run it again with the same id."
    if comparison.obstacle:
        return f"The model of run {current.run_id} cannot be scored on this data. {comparison.obstacle}"
    return comparison


def _doubt(evaluated: EvaluateResult, split: str) -> str | None:
    if split == "validation" and evaluated.has_unknown_rows:
        return "The model that it started from may have trained on its held-out rows."
    return None


def by_default(candidate: Latest, current: Latest | None, evaluated: EvaluateResult) -> Verdict:
    """Without a gate, a model must be scored, beat the baseline, and be no worse than the latest."""
    split = "test" if candidate.scores["test"] else "validation"
    if not (scores := candidate.scores[split]):
        return Verdict(False, "It has no score. Give the recipe test data or a hold-out.")
    if reason := _doubt(evaluated, split) or no_better_than(evaluated, scores, split):
        return Verdict(False, reason)
    merit = "It beats the baseline" if split in evaluated.baselines else f"It has a {split} score"
    if not (current and is_other_model(candidate, current)):
        return Verdict(True, f"{merit}, and there was no other latest model.")
    if isinstance(found := _compared(current, evaluated.comparison), str):
        return Verdict(False, found)
    is_worse, both = bool(found.worse and not found.better), (found.ours or {}, found.theirs or {})
    names = [*found.better, *found.worse] or [name for name in both[0] if name in both[1]]
    ours, theirs = (describe({name: each[name] for name in names}) for each in both)
    figures = f"than the model of run {current.run_id} on the same rows: {ours}, against {theirs}."
    how = "in part better" if found.worse else "clearly better" if found.better else "not clearly worse"
    if is_worse:
        return Verdict(False, f"It is clearly worse {figures}")
    return Verdict(True, f"{merit}, and is {how} {figures}")


def by_gate(
    gate: Gate, split: str, mode: Mode, candidate: Latest, current: Latest | None, evaluated: EvaluateResult
) -> Verdict:
    if not gate.judges:
        return Verdict(True, "The recipe's gate asks for nothing.")
    reason = _doubt(evaluated, split) or _gate_failure(gate, split, mode, candidate, current, evaluated)
    return Verdict(not reason, reason or "It passed the recipe's gate.")


def _slice_failure(gate: Gate, split: str, mode: Mode, evaluated: EvaluateResult) -> str | None:
    assert gate.sliced
    assert gate.threshold is not None
    column, wanted = gate.sliced
    slices = evaluated.analysis.slices.get(column, {}) if evaluated.analysis else {}
    judged = {
        value: scores
        for value, scores in slices.items()
        if (scores[COUNT] >= FEWEST_ROWS_OF_A_SLICE if wanted is None else value == wanted)
    }
    if not judged:
        lacking = f"{FEWEST_ROWS_OF_A_SLICE} {split} rows" if wanted is None else f"a {split} row and is '{wanted}'"
        return f"No value of '{column}' has {lacking}, so the gate's slice has no score. It has: {', '.join(slices)}."
    for value, scores in judged.items():
        where = f"Where '{column}' is '{value}' ({scores[COUNT]:,} {split} rows)"
        if (score := scores.get(gate.metric)) is None:
            return f"{where}, it has no {gate.metric}, as when all of them have one class."
        if is_better(mode, gate.threshold, score):
            return f"{where}, its {gate.metric} of {score:.6g} misses the threshold of {gate.threshold:g}."
    return None


def _gate_failure(
    gate: Gate, split: str, mode: Mode, candidate: Latest, current: Latest | None, evaluated: EvaluateResult
) -> str | None:
    if gate.beat_baseline:
        if split not in evaluated.baselines:
            return f"It has no {split} score that the baseline has too. Report its accuracy or mean error."
        if reason := no_better_than(evaluated, candidate.scores[split], split):
            return reason
    if gate.sliced:
        if reason := _slice_failure(gate, split, mode, evaluated):
            return reason
    elif gate.threshold is not None:
        score = score_of(candidate.scores[split], gate.metric, "gate.metric")
        if is_better(mode, gate.threshold, score):
            return f"Its {split} {gate.metric} of {score:.6g} misses the threshold of {gate.threshold:g}."
    if not (gate.beat_latest and current and is_other_model(candidate, current)):
        return None
    if isinstance(found := _compared(current, evaluated.comparison), str):
        return found
    ours, theirs = ((each or {}).get(gate.metric) for each in (found.ours, found.theirs))
    if ours is None or theirs is None:
        return f"Its {gate.metric} cannot be compared: run {current.run_id} has no such score on the same rows."
    if is_better(mode, ours, theirs):
        return None
    own = f"Its {split} {gate.metric} of {ours:.6g}"
    return f"{own} does not beat the {theirs:.6g} of run {current.run_id} on the same data."
