"""The replaceable parts of the one training loop.

A built model that has a method `training_parts(recipe, spec, defaults) -> Parts` chooses its own; this is how other
losses and solvers come in. The feed, the objective and the update rule are traced into the step's graph.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import tensorflow as tf

from trainshed.store import Location

Tensor = Any
Variable = Any
Batch = Mapping[str, Tensor]


@dataclass
class Scores:
    """One worker's part of a batch."""

    means: dict[str, Tensor]
    """Scalars, each a mean over the samples. `loss` is the one that is minimised."""
    count: Tensor
    """What the means are over. Workers' means and gradients are weighted by it."""
    state: list[Tensor] = field(default_factory=list)
    """What each row carries into its next batch."""
    predictions: Tensor | None = None
    """The class chosen for each record, for the confusion matrix."""


class Feed(Protocol):
    def __call__(self, batch: Batch, training: bool) -> Batch:
        """Turns stored columns into what the model takes.

        While training, `batch["random"]` holds four numbers in [0, 1) for each row. They depend on the seed and on the
        row's place in the sample order alone, so random crops do not change with the number of workers.
        `batch["number"]` counts the batches before this one.
        """


class Objective(Protocol):
    @property
    def state_shapes(self) -> Sequence[tuple[int, ...]]:
        """The shape of each carried tensor, for one row. State starts as zeros."""

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores: ...


class UpdateRule(Protocol):
    @property
    def variables(self) -> Sequence[Variable]:
        """All its state, in a fixed order. Snapshots hold it."""

    def learning_rate(self, step: Tensor) -> Tensor: ...

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Unchanged, unless float16 needs it scaled."""

    def apply(self, gradients: Sequence[Tensor], step: Tensor) -> None:
        """Takes step number `step` (int64, from 0).

        `gradients` are dense, one for each of the model's trainable variables, already averaged over the workers
        and the accumulated batches, and not yet clipped.
        """


@dataclass(frozen=True)
class Parts:
    feed: Feed
    objective: Objective
    update: UpdateRule
    publish: Callable[[], Any]
    """Makes the Keras model that users get: from stored columns to predictions, with the present weights."""
    start: Callable[[Path | None], int]
    """Sets up a new run, given a copy of `train.init_from` if there is one. Gives the step to start at."""
    features: Callable[[Sequence[str]], Callable[[Batch], Mapping[str, Tensor]]]
    """For names of layers, a function from stored columns to each one's output as [rows, values]."""
    set_rate_factor: Callable[[float], object] | None = None
    """Multiplies the learning rate from now on, for `train.lr_schedule.on_rise`."""
    export: Callable[[Location, int | None], None] = lambda folder, step: None
    """Writes the model in formats of its own: after a step with a regular or final snapshot, or (None) to publish."""


def signature_of(arrays: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    """With the first axis free, so that one trace serves every length."""
    return {name: tf.TensorSpec((None, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
