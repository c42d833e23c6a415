"""Scores the metrics that a model was compiled with, or owns, by adding up their variables over the workers."""

from collections.abc import Sequence

import keras
import numpy as np

from trainshed.training.inspection import overrides, reset_metrics
from trainshed.training.interfaces import Array, Outputs, Tensor, Variable


def own_metrics(model: keras.Model) -> list[keras.metrics.Metric]:
    """Returns the model's metrics. Call it before any loss is computed: Keras then adds trackers for each output."""
    metrics = [metric for metric in model.metrics if metric.name != "loss"]
    # A `test_step` returns its means batch by batch, under names of its own choice.
    return [m for m in metrics if not isinstance(m, keras.metrics.Mean)] if overrides(model, "test_step") else metrics


class ModelMetrics:
    """An `Accumulator` whose metrics the model updates itself, while the objective scores a batch."""

    def __init__(self, metrics: Sequence[keras.metrics.Metric]) -> None:
        self._metrics = metrics
        self.names = [metric.name for metric in metrics]

    @property
    def variables(self) -> list[Variable]:
        return [variable for metric in self._metrics for variable in metric.variables]

    def reset(self) -> None:
        reset_metrics(self._metrics)

    def update(self, outputs: Outputs) -> None:
        pass

    def totals(self) -> list[Array]:
        return [np.asarray(variable.numpy(), np.float64) for variable in self.variables]

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        for variable, total in zip(self.variables, totals, strict=True):
            variable.assign(np.asarray(total, variable.dtype))
        results: dict[str, Tensor] = {}
        for metric in (metric for metric in self._metrics if metric.variables):
            result = metric.result()
            results |= result if isinstance(result, dict) else {metric.name: result}
        return {name: float(np.mean(value)) for name, value in results.items()}
