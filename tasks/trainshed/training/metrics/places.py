"""The scores of labels with a class for each word or pixel: span F1 and mean IoU."""

from collections.abc import Sequence

import numpy as np

from trainshed.data.labels.tags import NO_WORD, may_follow
from trainshed.training.interfaces import Array, Outputs


class _Counting:
    _counts: Array

    def reset(self) -> None:
        self._counts[:] = 0

    def totals(self) -> list[Array]:
        return [self._counts.copy()]


class SpanF1(_Counting):
    """The F1 of whole spans, as CoNLL's script and seqeval count them: an `I-` that continues nothing starts one."""

    names = ("span_f1",)

    def __init__(self, tags: Sequence[str]) -> None:
        self._tags, self._counts = tags, np.zeros(2)

    def _spans(self, indices: Array) -> set[tuple[int, int, str]]:
        tags, spans = [self._tags[index] for index in indices], list[tuple[int, int, str]]()
        for place, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
            if tag != "O":
                continues = tag.startswith("I-") and may_follow(before, tag)
                spans.append((spans.pop()[0] if continues else place, place, tag[2:]))
        return set(spans)

    def update(self, outputs: Outputs) -> None:
        for labels, chosen in zip(np.asarray(outputs.labels), np.asarray(outputs.chosen), strict=True):
            wanted, found = (self._spans(each[labels != NO_WORD]) for each in (labels, chosen))
            self._counts += len(wanted & found), len(wanted) + len(found)

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        return {"span_f1": float(2 * totals[0][0] / max(1, totals[0][1]))}


class MeanIou(_Counting):
    """Each class's intersection over its union, across all pixels, averaged over the classes that occur in either."""

    names = ("mean_iou",)

    def __init__(self, classes: int) -> None:
        self._counts = np.zeros((3, classes))

    def update(self, outputs: Outputs) -> None:
        labels, classes = np.asarray(outputs.labels), self._counts.shape[1]
        labels, chosen = labels[labels < classes], np.asarray(outputs.chosen)[labels < classes]
        self._counts += [np.bincount(each, minlength=classes) for each in (labels[labels == chosen], labels, chosen)]

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        both, wanted, found = totals[0][:, totals[0].any(axis=0)]
        return {"mean_iou": float(np.sum(both / (wanted + found - both)) / max(1, len(both)))}
