"""A Caffe solver's TRAIN and TEST nets as one Keras model, and the parts with which the loop trains it."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.caffe.formats.layer_types import SCORE_TYPES
from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.formats.weight_files import read_mean
from trainshed.caffe.graph.fillers import fill
from trainshed.caffe.graph.net import parse_net
from trainshed.caffe.graph.solver import Solver, parse_solver
from trainshed.caffe.graph.wiring import Blob, Weight, Wiring, wire, wire_solver
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.models.caffe import weights_io
from trainshed.models.caffe.axis_order import to_caffe, weight_to_keras
from trainshed.models.caffe.forward import forward
from trainshed.models.caffe.objective import NetObjective
from trainshed.models.caffe.solvers import SolverUpdate
from trainshed.models.caffe.transform import Transformer
from trainshed.spec import DataSpec
from trainshed.store.location import Location
from trainshed.training.interfaces import Batch, Parts, Tensor, Variable


def build(
    spec: DataSpec,
    *,
    nets: Mapping[str, str],
    solver: str | None = None,
    means: Mapping[str, str] | None = None,
    test_net: int = 0,
    outputs: Sequence[str] = (),
) -> "CaffeModel":
    """Builds a Caffe net as a Keras model. `Solver.builder_args` makes this builder's arguments.

    `solver` is a solver's text. `nets` holds the text, and `means` the URI, of each file by its path as written.
    Without `means`, mean files come from the recipe's `model.files`.
    Without a solver, `nets` holds one net, which can predict but not train. `outputs` names the published blobs.
    """
    image = spec.columns.get("image")
    if image is None or len(image.shape) != 3 or None in image.shape:
        raise InputError("A Caffe net needs images of one size. Give image data, and resize it if its sizes vary.")
    stored = tuple(size for size in image.shape if size is not None)
    parsed = None
    if solver is not None:
        parsed = parse_solver(solver, "the solver", lambda path: (path, _entry(nets, path, "nets")))
        train, test = wire_solver(parsed, stored, test_net)
    elif len(nets) == 1:
        [(name, text)] = nets.items()
        train = test = wire(parse_net(text, name).select("TEST"), stored)
    else:
        raise InputError(f"model.args has {len(nets)} nets and no solver. Give a solver, or exactly one net.")
    return CaffeModel(parsed, train, test, stored, image.dtype, means or spec.files, outputs)


def _entry(files: Mapping[str, str], path: str, argument: str) -> str:
    if path not in files:
        raise InputError(f"model.args.{argument} lacks '{path}', which the prototxt names. Add it.")
    return files[path]


class CaffeModel(keras.Model):
    """Owns the weights of both nets. Calling it gives the TEST net's predictions for stored pixels."""

    def __init__(
        self,
        solver: Solver | None,
        train: Wiring,
        test: Wiring,
        stored: Shape,
        stored_dtype: str,
        means: Mapping[str, str],
        outputs: Sequence[str],
    ) -> None:
        super().__init__(name="caffe_net", dtype="float32", autocast=False)
        self.solver, self.train_net, self.test_net = solver, train, test
        self._stored, self._stored_dtype = stored, stored_dtype
        self._predictions = test.find(outputs) or _predictions(test)
        if labelled := [blob.name for blob in self._predictions if blob.needs_label or not blob.per_record]:
            raise InputError(f"'{labelled[0]}' is no prediction from an image alone. Name other blobs in outputs.")
        self._train_transform, self._test_transform = (_transformer(net, stored, means) for net in (train, test))
        self.seed_generator = keras.random.SeedGenerator()
        # From Python's generator, like Keras's own initializers, so keras.utils.set_random_seed fixes the weights.
        numbers = np.random.default_rng(random.getrandbits(64))
        self._described = list(dict.fromkeys([*train.weights, *test.weights]))
        self._held = [self._create(index, weight, numbers) for index, weight in enumerate(self._described)]
        self.built = True

    def _create(self, index: int, weight: Weight, numbers: np.random.Generator) -> Variable:
        values = weight_to_keras(fill(weight.filler, weight.shape, numbers))
        name = f"{''.join(char if char.isascii() and char.isalnum() else '_' for char in weight.owner.name)}_{index}"
        variable = self.add_weight(tuple(values.shape), "zeros", trainable=weight.learns, name=f"blob_{name}")
        variable.assign(values)
        return variable

    @property
    def variable_of(self) -> dict[Weight, Variable]:
        return dict(zip(self._described, self._held, strict=True))

    @cached_property
    def update(self) -> SolverUpdate:
        """The solver's update rule. Made on first use, so that a model that only predicts holds no history."""
        if self.solver is None:
            raise InputError("This net has no solver, so it cannot train. Give the solver's prototxt.")
        return SolverUpdate(self.solver, {weight: held for weight, held in self.variable_of.items() if weight.learns})

    def training_parts(self, recipe: Recipe, spec: DataSpec, defaults: Parts | None = None) -> Parts:
        if recipe.train.precision != "float32":
            raise InputError(f"Caffe nets train in float32, not {recipe.train.precision}. Remove train.precision.")
        for net in (self.train_net, self.test_net):
            net.check_labels(spec.labels)
        self.update.iter_size = recipe.train.accumulate
        objective = NetObjective(self.train_net, self.test_net, self._run)
        start, export = partial(weights_io.start, self, spec.files), partial(weights_io.export, self)
        return Parts(self.feed, objective, self.update, self.publish, start, self.features, export=export)

    def feed(self, batch: Batch, training: bool) -> Batch:
        if training:
            return {**batch, "image": self._train_transform(batch["image"], batch["random"])}
        return {**batch, "image": self._test_transform(batch["image"])}

    def _run(self, batch: Batch, training: bool) -> dict[Blob, Tensor]:
        net = self.train_net if training else self.test_net
        image, label = batch["image"], batch.get("label")
        return forward(net, self.variable_of, image, label, self.seed_generator, updates_statistics=training)

    def _test_blobs(self, blobs: Sequence[Blob], image: Tensor, label: Tensor | None = None) -> list[Tensor]:
        image = self._test_transform(image)
        values = forward(self.test_net, self.variable_of, image, label, self.seed_generator, wanted=blobs)
        return [to_caffe(values[blob], blob.shape) for blob in blobs]

    def call(self, image: Tensor) -> Any:
        values = self._test_blobs(self._predictions, image)
        return values if len(values) > 1 else values[0]

    def publish(self) -> keras.Model:
        """Returns a model of stock Keras layers that holds a copy of the current weights."""
        image = keras.Input(self._stored, dtype=self._stored_dtype, name="image")
        return keras.Model(image, self.call(image), name="caffe_net")

    def features(self, names: Sequence[str]) -> Callable[[Batch], dict[str, Tensor]]:
        """Returns a traced function from stored columns to each named TEST blob: [records, values], in Caffe's order.

        A blob that describes the whole batch, such as a loss, is repeated for each record.
        """
        blobs = self.test_net.find(names)

        def extract(image: Tensor, label: Tensor) -> dict[str, Tensor]:
            rows, found = tf.shape(image)[0], {}
            for blob, value in zip(blobs, self._test_blobs(blobs, image, label), strict=True):
                if blob.per_record and prod(blob.shape) % self.test_net.data.batch_size == 0:
                    found[blob.name] = tf.reshape(value, [rows, prod(blob.shape) // self.test_net.data.batch_size])
                else:
                    found[blob.name] = tf.tile(tf.reshape(value, [1, -1]), [rows, 1])
            return found

        signature = [tf.TensorSpec((None, *self._stored), tf.float32), tf.TensorSpec((None,), tf.int32)]
        traced = tf.function(extract, input_signature=signature, autograph=False)
        return lambda batch: traced(tf.cast(batch["image"], tf.float32), tf.cast(batch["label"], tf.int32))


def _transformer(net: Wiring, stored: Shape, means: Mapping[str, str]) -> Transformer:
    path = net.data.transform.mean_file
    return Transformer(net.data, stored, read_mean(Location.parse(_entry(means, path, "means"))) if path else None)


def _predictions(net: Wiring) -> list[Blob]:
    """Returns the blobs to publish: the outputs that need no label, or else the input of the last loss or accuracy."""
    free = [blob for blob in net.outputs if blob.per_record and not blob.needs_label]
    if free:
        return free
    for node in reversed(net.nodes):
        judged = node.bottoms[: 2 if node.layer.type == "ContrastiveLoss" else 1]
        if node.layer.type in SCORE_TYPES and (free := [blob for blob in judged if not blob.needs_label]):
            return free
    made = [*net.inputs, *(top for node in net.nodes for top in node.tops)]
    return [blob for blob in made if blob.per_record and not blob.needs_label][-1:]
