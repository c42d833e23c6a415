"""The default update rule: the recipe's or the builder's Keras optimizer, with the recipe's schedule and clipping."""

from collections.abc import Sequence
from functools import cache

import keras
import tensorflow as tf
from keras.layers import Embedding
from keras.optimizers import LossScaleOptimizer, MultiOptimizer, Optimizer

from trainshed.config.recipe import RateSchedule, Train
from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.training.distributed.sparse_rows import merged
from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Tensor, UpdateRule, Variable
from trainshed.training.parts.rate_schedule import rate_at
from trainshed.training.parts.row_update import RowWise, embeddings_of, read_by_row

_OWN_RATE = "own_rate"
_OWN_KEYS = {
    "learning_rate": "train.learning_rate and train.lr_schedule",
    "global_clipnorm": "train.clip_norm",
    "gradient_accumulation_steps": "train.accumulate",
}


def optimizer_for(model: keras.Model, settings: Train, by_rows: Sequence[Embedding] = ()) -> Optimizer:
    """Returns the optimizer to train with. What the builder compiled holds wherever the recipe is silent.

    The embeddings `by_rows` are updated that way whatever `train.embedding_update` says.
    """
    compiled = getattr(model, "optimizer", None) if model.compiled else None
    plain = compiled.inner_optimizer if isinstance(compiled, LossScaleOptimizer) else compiled
    if isinstance(plain, MultiOptimizer) and settings.says("learning_rate") != settings.says("optimizer"):
        raise InputError(
            "The model is compiled with a MultiOptimizer, which has several rates. "
            "Set both train.optimizer and train.learning_rate to replace it, or neither."
        )
    optimizer = plain
    if plain is None or settings.says("optimizer"):
        rate = settings.learning_rate
        if plain is not None and not settings.says("learning_rate"):
            rate = plain.get_config()["learning_rate"]
        optimizer = _named(settings, rate)
    elif settings.says("learning_rate"):
        optimizer = _with_rate(plain, settings.learning_rate)
    optimizer = _by_weight(optimizer, model, embeddings_of(model) if settings.embedding_update == "rows" else by_rows)
    if compiled is not None and optimizer is plain:
        return compiled
    return LossScaleOptimizer(optimizer) if settings.precision == "mixed_float16" else optimizer


def _named(settings: Train, rate: object) -> Optimizer:
    kinds = {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type)
        and issubclass(kind, Optimizer)
        and kind not in (Optimizer, LossScaleOptimizer, MultiOptimizer)
    }
    name, arguments = settings.optimizer.name, settings.optimizer.args
    if name.lower() not in kinds:
        raise InputError(f"train.optimizer.name '{name}' is no Keras optimizer. {suggestion(name.lower(), kinds)}")
    if isinstance(rate, dict):
        raise InputError("train.optimizer replaces the compiled optimizer and its schedule. Set train.learning_rate.")
    if own := sorted(arguments.keys() & _OWN_KEYS):
        raise InputError(f"train.optimizer.args cannot hold '{own[0]}'. Set {_OWN_KEYS[own[0]]} instead.")
    try:
        return kinds[name.lower()](learning_rate=rate, **arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"train.optimizer.args do not suit '{name}': {error}") from None


def _has_schedule(optimizer: Optimizer) -> bool:
    return not isinstance(optimizer.learning_rate, keras.Variable)


def _copy(optimizer: Optimizer, **changes: object) -> Optimizer:
    return type(optimizer).from_config(optimizer.get_config() | changes)


def _with_rate(optimizer: Optimizer, rate: float) -> Optimizer:
    if _has_schedule(optimizer):
        return _copy(optimizer, learning_rate=rate)
    optimizer.learning_rate = rate
    return optimizer


def _by_weight(optimizer: Optimizer, model: keras.Model, by_rows: Sequence[Embedding]) -> Optimizer:
    """Gives a copy of the optimizer to each layer with an `own_learning_rate`, and to embeddings that go by rows."""
    layers = [layer for layer in all_layers(model) if getattr(layer, "own_learning_rate", None) is not None]
    rates = {id(weight): float(layer.own_learning_rate) for layer in layers for weight in layer.trainable_weights}
    if isinstance(optimizer, MultiOptimizer):
        rates = {}
    copies = {rate: _copy(optimizer, learning_rate=rate, name=_OWN_RATE) for rate in rates.values()}
    own = {weight: copies[rate] for weight, rate in rates.items()}
    row_wise = cache(RowWise)
    own |= {id(table): row_wise(own.get(id(table), optimizer)) for table in map(read_by_row, by_rows)}
    return MultiOptimizer(lambda weight: own.get(id(weight), optimizer)) if own else optimizer


def _with_decay(gradient: Tensor, weight: Variable, factor: Tensor) -> Tensor:
    factor = tf.cast(factor, weight.dtype)
    if isinstance(gradient, tf.IndexedSlices):
        values = gradient.values + factor * tf.gather(weight.value, gradient.indices)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return factor * weight if gradient is None else gradient + factor * weight


class KerasUpdate(UpdateRule):
    """The `UpdateRule` that wraps a Keras optimizer."""

    def __init__(
        self, optimizer: Optimizer, weights: Sequence[Variable], settings: Train, rate_factor: Variable = None
    ) -> None:
        self.optimizer, self.weights, self._settings = optimizer, list(weights), settings
        self.rate_factor = tf.Variable(1.0) if rate_factor is None else rate_factor
        self._base_rates: dict[Optimizer, float | None] = {}

    @property
    def takes_sparse_gradients(self) -> bool:
        # A sample of words repeats the commonest so often that Adam, which squares each row alone, would overshoot.
        return not self._settings.sampled_softmax or self._settings.embedding_update == "rows"

    @property
    def merges_rows(self) -> bool:
        # Summing them first changes nothing for plain SGD, and the other settings depart from `fit` anyway.
        settings = self._settings
        is_linear = all(
            type(part) is keras.optimizers.SGD and not (part.clipnorm or part.clipvalue or part.global_clipnorm)
            for part in self._parts
        )
        by_rows = settings.embedding_update == "rows"
        return bool(is_linear or by_rows or settings.sampled_softmax or settings.weight_decay or settings.clip_norm)

    @property
    def row_weights(self) -> list[Variable]:
        return [weight for part in self._parts if isinstance(part, RowWise) for weight in part.tables]

    @property
    def row_variables(self) -> list[Variable]:
        moments = [each for part in self._parts if isinstance(part, RowWise) for each in part.variables if each.shape]
        return [*self.row_weights, *moments]

    @property
    def can_be_compiled(self) -> bool:
        # A user's optimizer may hold anything, and XLA compiles anew for each number of rows.
        return all(type(part).__module__.startswith("keras.") for part in self._parts)

    @property
    def _parts(self) -> dict[Optimizer, float | None]:
        """The optimizers within, each with its base rate, or None where it has a schedule of its own.

        They are built on demand, since a model that brings its own rule should not pay for this one's slots.
        """
        if not self._base_rates:
            with tf.init_scope():
                if not self.optimizer.built:
                    self.optimizer.build(self.weights)
                inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
                for part in getattr(inner, "optimizers", [inner]):
                    self._base_rates[part] = self._base_rate(part)
                    if self._settings.clip_norm:
                        part.clipnorm = part.clipvalue = part.global_clipnorm = None
        return self._base_rates

    def _base_rate(self, part: Optimizer) -> float | None:
        if not _has_schedule(part):
            return float(part.learning_rate.numpy())
        if self._settings.lr_schedule != RateSchedule():
            raise InputError(
                "train.lr_schedule cannot be laid over the schedule that the model was compiled with. "
                "Remove it, or set train.learning_rate to replace that schedule."
            )
        return None

    @property
    def variables(self) -> Sequence[Variable]:
        return list(self.optimizer.variables) if self._parts else []

    def learning_rate(self, step: Tensor) -> Tensor:
        """Returns the learning rate at a step or, of several, the default one."""
        part = max(reversed(self._parts), key=lambda part: part.name != _OWN_RATE)
        if (base := self._parts[part]) is not None:
            return self._rate(step, base)
        with keras.StatelessScope([(part.variables[0], tf.cast(step, part.variables[0].dtype))]):
            return tf.convert_to_tensor(part.learning_rate)

    def _rate(self, step: Tensor, base: float) -> Tensor:
        return self.rate_factor * rate_at(step, base, self._settings.lr_schedule)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.optimizer.scale_loss(loss)

    def apply(self, gradients: Sequence[Tensor], step: Tensor, weights: Sequence[Variable] | None = None) -> None:
        weights, settings = self.weights if weights is None else weights, self._settings
        for part, base in self._parts.items():
            if base is not None and settings.lr_schedule != RateSchedule():
                part.learning_rate.assign(self._rate(step, base))
        if settings.weight_decay or settings.clip_norm:
            # A norm over rows that repeat would be wrong.
            by_rows = set(map(id, self.row_weights))
            gradients = [
                each
                if not isinstance(each, tf.IndexedSlices)
                else merged(each)
                if id(weight) in by_rows
                else tf.convert_to_tensor(each)
                for each, weight in zip(gradients, weights, strict=True)
            ]
        if settings.weight_decay:
            factor = self.scale_loss(settings.weight_decay)
            gradients = [_with_decay(own, weight, factor) for own, weight in zip(gradients, weights, strict=True)]
        if settings.clip_norm:
            gradients = tf.clip_by_global_norm(list(gradients), self.scale_loss(settings.clip_norm))[0]
        self.optimizer.apply(list(gradients), list(weights))

    @property
    def averaged(self) -> Sequence[Variable]:
        return self.weights if any(part.use_ema and int(part.iterations.numpy()) for part in self._parts) else []

    def write_averages(self) -> None:
        self.optimizer.finalize_variable_values(self.weights)
