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
from trainshed.caffe.formats.weight_files import read_mean
from trainshed.caffe.graph.data_layer import Stored, data_layer
from trainshed.caffe.graph.fillers import fill
from trainshed.caffe.graph.net import Net, parse_net
from trainshed.caffe.graph.solver import Solver, parse_solver
from trainshed.caffe.graph.wiring import Blob, Node, Weight, Wiring, wire, wire_solver
from trainshed.config.recipe import Recipe
from trainshed.data.columns.blob import BLOB
from trainshed.data.shards.schema import IMAGE, LABEL, input_key, input_name, label_key
from trainshed.errors import InputError
from trainshed.models.caffe import weights_io
from trainshed.models.caffe.axis_order import swap_time, to_caffe, weight_to_keras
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
    parsed = None
    if solver is not None:
        parsed = parse_solver(solver, "the solver", lambda path: (path, _entry(nets, path, "nets")))
        train, test = wire_solver(parsed, _stored(spec, parsed.train), test_net)
    elif len(nets) == 1:
        [(name, text)] = nets.items()
        net = parse_net(text, name).select("TEST")
        train = test = wire(net, _stored(spec, net))
    else:
        raise InputError(f"model.args has {len(nets)} nets and no solver. Give a solver, or exactly one net.")
    return CaffeModel(parsed, train, test, spec, means or spec.files, outputs)


def _stored(spec: DataSpec, net: Net) -> Stored:
    if (data := data_layer(net)).reads_columns:
        found = {name: spec.columns.get(name) or spec.columns.get(input_name(name)) for name in data.tops}
        return {name: tuple(filter(None, column.shape)) for name, column in found.items() if column}
    image = spec.columns.get(IMAGE)
    if image is None or len(image.shape) != 3 or None in image.shape:
        raise InputError("A Caffe net needs images of one size. Give image data, and resize it if its sizes vary.")
    return tuple(filter(None, image.shape))


def _batch_keys(spec: DataSpec, net: Wiring) -> dict[str, str]:
    """Returns the key in a batch of each column, by the name that a model knows it by."""
    if not net.data.reads_columns:
        return {IMAGE: IMAGE, LABEL: LABEL}
    keys = {name: input_key(number) for number, name in enumerate(spec.inputs)}
    return keys | {input_name(name): label_key(number) for number, name in enumerate(spec.targets)}


def _entry(files: Mapping[str, str], path: str, argument: str) -> str:
    if path not in files:
        raise InputError(f"model.args.{argument} lacks '{path}', which the prototxt names. Add it.")
    return files[path]


class CaffeModel(keras.Model):
    """Owns the weights of both nets. Calling it gives the TEST net's predictions for stored pixels, or columns."""

    def __init__(
        self,
        solver: Solver | None,
        train: Wiring,
        test: Wiring,
        spec: DataSpec,
        means: Mapping[str, str],
        outputs: Sequence[str],
    ) -> None:
        super().__init__(name="caffe_net", dtype="float32", autocast=False)
        self.solver, self.train_net, self.test_net = solver, train, test
        self._keys = _batch_keys(spec, train)
        self._dtypes = {name: column.dtype for name, column in spec.inputs.items()}
        self._predictions = test.find(outputs) or _predictions(test)
        if labelled := [blob.name for blob in self._predictions if blob.needs_label or not blob.per_record]:
            raise InputError(f"'{labelled[0]}' is no prediction without a label. Name other blobs in outputs.")
        self._train_feed, self._test_feed = (NetFeed(net, means) for net in (train, test))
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
            net.check_labels(() if net.data.reads_columns else spec.labels)
        self.update.iter_size = recipe.train.accumulate
        objective = NetObjective(
            self.train_net, self.test_net, self._run, all(each.type != BLOB for each in spec.targets.values())
        )
        start, export = partial(weights_io.start, self, spec.files), partial(weights_io.export, self)
        return Parts(self.feed, objective, self.update, self.publish, start, self.features, export=export)

    def _columns(self, net: Wiring, batch: Batch) -> dict[str, Tensor]:
        return {top.column: batch[self._keys[input_name(top.column)]] for top in net.tops}

    def feed(self, batch: Batch, training: bool) -> Batch:
        net, feed = (self.train_net, self._train_feed) if training else (self.test_net, self._test_feed)
        fed = feed(self._columns(net, batch), batch["random"] if training else None)
        return {**batch, **{self._keys[input_name(name)]: values for name, values in fed.items()}}

    def _run(self, batch: Batch, training: bool, carried: dict[Node, list[Tensor]]) -> dict[Blob, Tensor]:
        net = self.train_net if training else self.test_net
        columns, seeds = self._columns(net, batch), self.seed_generator
        return forward(
            net, self.variable_of, columns, seeds, updates_statistics=training, carried=carried if training else None
        )

    def _test_blobs(self, blobs: Sequence[Blob], columns: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns them in Caffe's order of axes, but with the records first."""
        values = forward(self.test_net, self.variable_of, self._test_feed(columns), self.seed_generator, wanted=blobs)
        in_order = ((blob, to_caffe(values[blob], blob.shape)) for blob in blobs)
        return [swap_time(value) if blob.time_first else value for blob, value in in_order]

    def call(self, inputs: Any) -> Any:
        given, tops = inputs if isinstance(inputs, Mapping) else {IMAGE: inputs}, self.test_net.tops
        values = self._test_blobs(
            self._predictions, {t.column: given[input_name(t.column)] for t in tops if not t.is_label}
        )
        return values if len(values) > 1 else values[0]

    def publish(self) -> keras.Model:
        """Returns a model of stock Keras layers that holds a copy of the current weights."""
        shapes = {input_name(top.column): top.stored for top in self.test_net.tops if not top.is_label}
        named = {name: keras.Input(shape, dtype=self._dtypes.get(name), name=name) for name, shape in shapes.items()}
        inputs = named if self.test_net.data.reads_columns else named[IMAGE]
        return keras.Model(inputs, self.call(inputs), name="caffe_net")

    def features(self, names: Sequence[str]) -> Callable[[Batch], dict[str, Tensor]]:
        """Returns a traced function from stored columns to each named TEST blob: [records, values], in Caffe's order.

        A blob that describes the whole batch, such as a loss, is repeated for each record.
        """
        net = self.test_net
        blobs = net.find(names)

        def extract(columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
            rows, found = tf.shape(columns[net.tops[0].column])[0], {}
            for blob, value in zip(blobs, self._test_blobs(blobs, columns), strict=True):
                if blob.per_record and prod(blob.shape) % net.data.batch_size == 0:
                    found[blob.name] = tf.reshape(value, [rows, prod(blob.shape) // net.data.batch_size])
                else:
                    found[blob.name] = tf.tile(tf.reshape(value, [1, -1]), [rows, 1])
            return found

        specs = {top.column: tf.TensorSpec((None, *top.stored)) for top in net.tops}
        traced = tf.function(extract, input_signature=[specs], autograph=False)

        def as_specified(name: str, values: Tensor) -> Tensor:
            return tf.reshape(tf.cast(values, tf.float32), (-1, *specs[name].shape[1:]))

        return lambda batch: traced(
            {name: as_specified(name, each) for name, each in self._columns(net, batch).items()}
        )


class NetFeed:
    """Transforms each of a net's columns."""

    def __init__(self, net: Wiring, means: Mapping[str, str]) -> None:
        self._transformers = {}
        for top in net.tops:
            path = top.transform.mean_file
            mean = read_mean(Location.parse(_entry(means, path, "means"))) if path else None
            self._transformers[top.column] = Transformer(net.data, top, mean)

    def __call__(self, columns: Mapping[str, Tensor], random: Tensor | None = None) -> dict[str, Tensor]:
        return {name: self._transformers[name](values, random) for name, values in columns.items()}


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
