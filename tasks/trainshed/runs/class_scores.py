"""Each class's precision and recall from a run's confusion counts, and what its answers come to in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainshed.runs.decisions import Interval
from trainshed.runs.stage_results import EvaluateResult


@dataclass(frozen=True)
class ClassScore:
    index: int
    name: str
    rows: int
    predicted: int
    right: int

    @property
    def recall(self) -> float | None:
        return self.right / self.rows if self.rows else None

    @property
    def precision(self) -> float | None:
        return self.right / self.predicted if self.predicted else None


def class_scores(counts: Sequence[Sequence[int]], names: Sequence[str] | None) -> list[ClassScore]:
    """`counts` are triples of a true class, a prediction and their rows."""
    rows, predicted, right, named = Counter[int](), Counter[int](), Counter[int](), dict(enumerate(names or ()))
    for label, chosen, count in counts:
        rows[label] += count
        predicted[chosen] += count
        right[label] += count * (label == chosen)
    return [ClassScore(n, named.get(n, str(n)), rows[n], predicted[n], right[n]) for n in sorted({*rows, *predicted})]


def answers_in_words(evaluated: EvaluateResult, label: str, names: Sequence[str] | None) -> Iterator[str]:
    """Says how many of a positive class the model finds, and how often its intervals hold the truth."""
    decision = evaluated.decisions.get(label)
    for each in class_scores(evaluated.confusion, names):
        if each.index == evaluated.positive and each.rows and not isinstance(decision, Interval):
            advice = " evaluate.threshold can find more." * (decision is None and 2 * each.right < each.rows)
            yield (
                f"At a threshold of {decision.probability if decision else 0.5:.3g}, it finds {each.right:,} of the "
                f"{each.rows:,} rows where {label} is {each.name}, with {each.predicted - each.right:,} false alarms."
                f"{advice}"
            )
    for name, covered in evaluated.analysis.coverage.items() if evaluated.analysis else ():
        if isinstance(interval := evaluated.decisions[name], Interval):
            yield f"{name} lies between lower and upper in {covered:.1%} of rows. The aim is {interval.coverage:.0%}."
