"""The replaceable parts of the training loop.

A model chooses its own with a `training_parts` method (see `Parts`); this is how other losses and solvers come in.
The feed, the objective and the update rule are traced into the step's graph, without AutoGraph.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import tensorflow as tf
from numpy.typing import NDArray

from trainshed.store import Location

Tensor = Any
Variable = Any
Array = NDArray[Any]
Batch = Mapping[str, Tensor]
AllReduce = Callable[[Sequence[Tensor]], list[Tensor]]
"""Turns this worker's gradients of a mean loss into those of the whole batch's. None stays None."""
TrainStep = Callable[[Batch, Tensor, AllReduce], dict[str, Tensor]]
"""Given the feed's result and the step's number, updates the weights and returns the mean loss and metrics."""


class Outputs(NamedTuple):
    """What a model gave for one label of a batch of records, as float32. A number is in the label's own units."""

    labels: Tensor
    """A class, a number or, for a set of classes, zeros and ones."""
    raw: Tensor
    logits: Tensor | None
    """A logit for each class, whatever the model ends in. None for regression."""
    chosen: Tensor | None = None
    """The class that is chosen for each row, word or pixel."""


@dataclass
class Scores:
    """The loss and metrics of one worker's share of a batch."""

    means: dict[str, Tensor]
    """Scalars, each a mean over the samples. `loss` is the one that is minimised."""
    count: Tensor
    """The number of samples or tokens in the means. Workers' means and gradients are weighted by it."""
    state: list[Tensor] = field(default_factory=list)
    """The state that each row carries into its next batch."""
    predictions: Tensor | None = None
    """The class chosen for each record, for the confusion matrix."""
    outputs: Sequence[Outputs] = ()
    """The model's outputs for each label, for the accumulators."""


class Feed(Protocol):
    """Preprocesses a batch inside the step's graph.

    Example:
        def feed(batch, training):
            return {**batch, "image": tf.cast(batch["image"], tf.float32) / 255}
    """

    def __call__(self, batch: Batch, training: bool) -> Batch:
        """Turns stored columns into what the model takes.

        Args:
            batch: The stored columns by name. While training, `batch["number"]` counts the batches before this one,
                and `batch["random"]` holds four numbers in [0, 1) for each row. They depend only on the seed and the
                row's place in the sample order, so random crops do not change with the number of workers.
            training: False for validation, testing and feature extraction.

        Returns:
            The batch that the objective gets.
        """


class Objective(Protocol):
    """Runs the model on a batch and computes its loss and metrics.

    Example:
        class SquaredError:
            state_shapes = ()

            def __init__(self, model):
                self.model = model

            def __call__(self, batch, state, training):
                errors = self.model(batch["features"], training=training)[:, 0] - batch["label"]
                return Scores({"loss": tf.reduce_mean(errors**2)}, count=tf.size(errors))
    """

    @property
    def state_shapes(self) -> Sequence[tuple[int, ...]]:
        """The shape of each carried tensor, for one row. State starts as zeros."""

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        """Scores this worker's share of a batch.

        Args:
            batch: The feed's result.
            state: The carried state, one tensor for each of `state_shapes`.
            training: False for validation and testing.

        Returns:
            The mean loss and metrics, the number of samples in them, and the next state.
        """


class Accumulator(Protocol):
    """Computes scores that are no mean over samples, from totals that add up over batches and workers.

    Example:
        class MeanRatio:
            names = ["ratio"]

            def reset(self):
                self.sums = np.zeros(2)

            def update(self, outputs):
                self.sums += np.sum(outputs.raw), np.sum(outputs.labels)

            def totals(self):
                return [self.sums]

            def results(self, totals):
                return {"ratio": totals[0][0] / totals[0][1]}
    """

    @property
    def names(self) -> Sequence[str]:
        """The scores that it gives."""

    def reset(self) -> None: ...

    def update(self, outputs: Outputs) -> None:
        """Adds a batch of this worker's share."""

    def totals(self) -> list[Array]:
        """Returns float64 arrays of the same shapes on every worker."""

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        """Returns the scores, given the sum of all workers' totals."""


class UpdateRule(Protocol):
    """The optimizer: updates the model's trainable variables from their gradients.

    Subclass it, to get the defaults of the members that most rules do not need.

    Example:
        class PlainSgd(UpdateRule):
            variables = ()

            def __init__(self, model):
                self.weights = model.trainable_variables

            def learning_rate(self, step):
                return tf.constant(0.01)

            def apply(self, gradients, step):
                for weight, gradient in zip(self.weights, gradients):
                    weight.assign_sub(self.learning_rate(step) * gradient)
    """

    @property
    def variables(self) -> Sequence[Variable]:
        """The optimizer's state, in a fixed order. Snapshots hold it."""

    def learning_rate(self, step: Tensor) -> Tensor: ...

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Returns the loss, scaled if float16 needs it."""
        return loss

    def apply(self, gradients: Sequence[Tensor], step: Tensor) -> None:
        """Updates the weights once.

        Args:
            gradients: One for each of the model's trainable variables, dense unless it `takes_sparse_gradients`. They
                are already averaged over the workers and the accumulated batches, and not yet clipped.
            step: The step's number (int64, from 0).
        """

    @property
    def takes_sparse_gradients(self) -> bool:
        """Whether `apply` takes an embedding's gradient as rows and an unused weight's as None, as Keras does."""
        return False

    @property
    def merges_rows(self) -> bool:
        """Whether repeated rows of an embedding's gradient may be summed before `apply` gets them."""
        return not self.takes_sparse_gradients

    @property
    def row_weights(self) -> Sequence[Variable]:
        """The embeddings that are updated by rows, whose gradients must stay sparse."""
        return ()

    @property
    def row_variables(self) -> Sequence[Variable]:
        """Those embeddings and their moments. Snapshots read them by rows, since reading one whole copies it."""
        return ()

    @property
    def can_be_compiled(self) -> bool:
        """Whether XLA may compile `apply`."""
        return False

    @property
    def averaged(self) -> Sequence[Variable]:
        """The weights of which it holds moving averages. Those are then what is validated and published."""
        return ()

    def write_averages(self) -> None:
        """Overwrites the weights with their moving averages, as `fit` does when it ends."""
        return


@dataclass(frozen=True)
class Parts:
    """Everything model-specific that the training loop calls.

    To replace some, give the model a method `training_parts(recipe, spec, defaults) -> Parts`. Each worker calls it
    once the model is built, with the `Recipe`, the `DataSpec` and the parts that it would otherwise use.

    Attributes:
        feed: Preprocesses each batch.
        objective: Computes the loss and metrics.
        update: Applies the gradients.
        publish: Builds the Keras model that users get: from stored columns to predictions, with the current weights.
        start: Sets up a new run, given a local copy of `train.init_from` or None. Returns the step to start at.
        features: Given layer names, returns a function from stored columns to each layer's output as [rows, values].
        set_rate_factor: Sets the factor on the learning rate of later steps, for `train.lr_schedule.on_rise`.
        export: Writes the model to a folder in formats of its own. It gets the step of each regular or final
            snapshot, or None when the model is published.
        accumulators: For each label, what computes further scores of validation and test data from its `outputs`.
        model_metrics: Gives further scores of validation and test data, which the objective itself adds up.
        train_step: Trains in place of `objective` and `update`, as a model's own `train_step` does. It is dropped
            if either of those is replaced.

    Example:
        class Regressor(keras.Sequential):
            def training_parts(self, recipe, spec, defaults):
                return dataclasses.replace(defaults, objective=SquaredError(self))
    """

    feed: Feed
    objective: Objective
    update: UpdateRule
    publish: Callable[[], Any]
    start: Callable[[Path | None], int]
    features: Callable[[Sequence[str]], Callable[[Batch], Mapping[str, Tensor]]]
    set_rate_factor: Callable[[float], object] | None = None
    export: Callable[[Location, int | None], None] = lambda folder, step: None
    accumulators: Sequence[Sequence[Accumulator]] = ()
    model_metrics: Accumulator | None = None
    train_step: TrainStep | None = None


def signature_of(arrays: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    """Returns the arrays' tensor specs with the first axis free, so that one trace serves every length."""
    return {name: tf.TensorSpec((None, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
