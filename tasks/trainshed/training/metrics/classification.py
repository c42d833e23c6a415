"""AUC, average precision, F1, precision and recall, as scikit-learn defines them.

With two classes they are those of the positive class. With more, each class is taken against the rest, and the classes'
scores are averaged.
"""

from collections.abc import Sequence

import numpy as np

from trainshed.errors import InputError
from trainshed.runs.stage_results import Charts
from trainshed.training.interfaces import Array, Outputs

_MOST_BINS = 2**15
_MOST_CELLS = 2**22
MOST_RANKED_CLASSES = 2048
# Log-odds beyond this fall into the outermost bins.
_LARGEST_LOG_ODDS = 200.0
_CHART_POINTS = np.linspace(0, 1, 101)


def _log_odds(logits: Array) -> Array:
    """Returns each class's log-odds against the rest. Probabilities would tie at 0 and 1 where a model is sure."""
    before = np.logaddexp.accumulate(logits, axis=1)
    after = np.logaddexp.accumulate(logits[:, ::-1], axis=1)[:, ::-1]
    none = np.full((len(logits), 1), -np.inf)
    odds: Array = logits - np.logaddexp(np.hstack([none, before[:, :-1]]), np.hstack([after[:, 1:], none]))
    return odds


def _is_of(labels: Array, classes: Array) -> Array:
    """Marks each row's membership of `classes`. Labels are a class a row or, for a set of classes, zeros and ones."""
    return np.asarray(labels[:, classes] > 0 if labels.ndim == 2 else labels[:, None] == classes)


class Ranking:
    """Computes `auc` and `pr_auc` from histograms of each class's log-odds, for its own samples and the others."""

    def __init__(self, names: Sequence[str], classes: Sequence[int]) -> None:
        self.names, self._classes = names, np.array(classes)
        self._bins = min(_MOST_BINS, _MOST_CELLS // len(classes))
        self._counts = np.zeros((len(classes), 2, self._bins))

    def reset(self) -> None:
        self._counts[:] = 0

    def update(self, outputs: Outputs) -> None:
        labels, logits = np.asarray(outputs.labels), np.nan_to_num(np.asarray(outputs.logits)).astype(np.float64)
        odds = (logits if labels.ndim == 2 else _log_odds(logits))[:, self._classes]
        # Bins are narrowest around even odds, and the first holds the highest scores.
        places = (1 - np.arcsinh(odds) / np.arcsinh(_LARGEST_LOG_ODDS)) / 2
        bins = np.clip(places * self._bins, 0, self._bins - 1).astype(np.int64)
        is_own = _is_of(labels, self._classes).astype(np.int64)
        np.add.at(self._counts, (np.arange(len(self._classes)), is_own, bins), 1)

    def totals(self) -> list[Array]:
        return [self._counts.copy()]

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        curves = _curves(totals[0])
        if self.names and not curves:
            raise InputError(
                f"train.metrics '{self.names[0]}' needs two classes in the validation and the test data, and one of "
                "them has only one. Give it more records, or remove the metric."
            )
        areas = {
            "auc": [np.sum(np.diff(false) * (recall[1:] + recall[:-1]) / 2) for false, recall, _ in curves],
            "pr_auc": [np.sum(np.diff(recall) * precision[1:]) for _, recall, precision in curves],
        }
        return {name: float(np.mean(areas[name])) for name in self.names}

    def charts(self, totals: Sequence[Array]) -> Charts:
        if not (curves := _curves(totals[0])):
            return Charts()
        roc = np.mean([np.interp(_CHART_POINTS, false, recall) for false, recall, _ in curves], axis=0)
        precisions = np.mean([p[np.searchsorted(recall, _CHART_POINTS).clip(1)] for _, recall, p in curves], axis=0)
        return Charts(roc=[(0.0, 0.0), *_points(roc)], precision_recall=_points(precisions))


def _curves(counts: Array) -> list[tuple[Array, Array, Array]]:
    """Returns the false positive rate, recall and precision at falling thresholds, for each class that has a curve."""
    curves = []
    for histogram in counts[(counts.sum(axis=2) > 0).all(axis=1)]:
        false, true = np.pad(histogram[:, histogram.any(axis=0)].cumsum(axis=1), ((0, 0), (1, 0)))
        curves.append((false / false[-1], true / true[-1], true / np.maximum(true + false, 1)))
    return curves


def _points(values: Array) -> list[tuple[float, float]]:
    return list(zip(_CHART_POINTS.round(2).tolist(), values.round(4).tolist(), strict=True))


class ClassCounts:
    """Computes `f1`, `precision` and `recall` of the likeliest class. Zero over zero counts as 0."""

    def __init__(self, names: Sequence[str], classes: Sequence[int]) -> None:
        self.names, self._classes = names, np.array(classes)
        self._counts = np.zeros((3, len(classes)))

    def reset(self) -> None:
        self._counts[:] = 0

    def update(self, outputs: Outputs) -> None:
        labels, logits = np.asarray(outputs.labels), np.asarray(outputs.logits)
        actual = _is_of(labels, self._classes)
        chosen = _is_of(logits > 0 if labels.ndim == 2 else logits.argmax(axis=1), self._classes)
        self._counts += np.sum([actual & chosen, chosen, actual], axis=1)

    def totals(self) -> list[Array]:
        return [self._counts.copy()]

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        right, chosen, actual = totals[0][:, totals[0].any(axis=0)]
        wholes = {"precision": chosen, "recall": actual, "f1": (chosen + actual) / 2}
        return {name: float(np.sum(right / np.maximum(wholes[name], 0.5)) / max(1, len(right))) for name in self.names}
