"""Connects a net's layers by their blobs and works out every shape and weight, without TensorFlow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod

from trainshed.caffe.formats import hdf5, schema
from trainshed.caffe.formats.layer_types import DATA_TYPES, SCORE_TYPES
from trainshed.caffe.formats.prototxt import suggestion
from trainshed.caffe.formats.schema import Message, Shape, show
from trainshed.caffe.graph import shapes
from trainshed.caffe.graph.data_layer import DataLayer, data_layer
from trainshed.caffe.graph.fillers import check_filler, fillers_of
from trainshed.caffe.graph.net import Layer, Net
from trainshed.caffe.graph.solver import Solver
from trainshed.errors import InputError


@dataclass(frozen=True, eq=False)
class Blob:
    """One value in the net. A layer that works in place makes a new one under the old name."""

    name: str
    shape: Shape
    """The shape in Caffe's axis order, for a batch of the size that the net declares."""
    per_record: bool = True
    """False for a loss or an accuracy, which describes the whole batch."""
    needs_label: bool = False


@dataclass(eq=False)
class Weight:
    """One learnable blob, however many layers share it."""

    owner: Layer
    shape: Shape
    filler: Message
    spec: Message
    """The `param` blocks of all layers that share it, merged."""
    trained: bool

    @property
    def learns(self) -> bool:
        return self.trained and self.owner.type != "BatchNorm" and self.spec.lr_mult != 0


@dataclass(frozen=True, eq=False)
class Node:
    """A layer with its input blobs (bottoms), output blobs (tops) and weights."""

    layer: Layer
    bottoms: tuple[Blob, ...]
    tops: tuple[Blob, ...]
    weights: tuple[Weight, ...]
    weight_shapes: tuple[Shape, ...]
    """The weights' shapes as this layer sees them. PERMISSIVE sharing lets them differ from the owner's."""
    training: bool


@dataclass(frozen=True, eq=False)
class Wiring:
    """The graph of one net: its layers in order, with every blob's shape and every weight worked out."""

    net: Net
    data: DataLayer
    inputs: tuple[Blob, ...]
    nodes: tuple[Node, ...]
    blobs: Mapping[str, Blob]
    """The last value under each name."""
    outputs: tuple[Blob, ...]
    """The blobs that no layer consumes."""

    @property
    def weights(self) -> list[Weight]:
        """The net's distinct weights, in the order of a solver state's history."""
        return list(dict.fromkeys(weight for node in self.nodes for weight in node.weights))

    @property
    def losses(self) -> dict[Blob, float]:
        pairs = (pair for node in self.nodes for pair in zip(node.tops, node.layer.loss_weights, strict=True))
        return {blob: weight for blob, weight in pairs if weight}

    @property
    def _classifiers(self) -> list[tuple[Layer, int]]:
        """The layers that take the data's label as a class, each with its number of classes."""
        classifiers = [node for node in self.nodes if node.layer.type in ("SoftmaxWithLoss", "Accuracy")]
        scores = [(node.layer, node.bottoms[0].shape) for node in classifiers if node.bottoms[1] in self.inputs[1:]]
        return [(layer, shape[shapes.class_axis(layer, shape)]) for layer, shape in scores]

    @property
    def classes(self) -> int | None:
        """The number of classes, if the net classifies. Labels must be below it, apart from an `ignore_label`."""
        return min((classes for _, classes in self._classifiers), default=None)

    @property
    def ignores_a_label(self) -> bool:
        return any(_ignored_label(layer) is not None for layer, _ in self._classifiers)

    def check_labels(self, labels: Iterable[int]) -> None:
        for label in labels:
            for layer, classes in self._classifiers:
                if not 0 <= label < classes and label != _ignored_label(layer):
                    raise layer.error(f"has {classes} classes, but the data holds the label {label}. Correct either.")

    def find(self, names: Iterable[str]) -> list[Blob]:
        found = []
        for name in names:
            if name not in self.blobs:
                hint = suggestion(name, self.blobs) or f" Choose from {', '.join(self.blobs)}."
                raise InputError(f"The {self.net.phase} net of {self.net.file} has no blob '{name}'.{hint}")
            found.append(self.blobs[name])
        return found

    def needed_for(self, blobs: Iterable[Blob]) -> list[Node]:
        wanted, nodes = set(blobs), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.tops):
                wanted.update(node.bottoms)
                nodes.append(node)
        return nodes[::-1]


def _ignored_label(layer: Layer) -> int | None:
    settings = layer.settings if layer.type == "Accuracy" else layer.fields.loss_param
    return settings.ignore_label if settings.HasField("ignore_label") else None


def wire(net: Net, stored: Shape | None = None, trained: Wiring | None = None) -> Wiring:
    """Connects a net's layers, and infers their shapes and weights.

    `stored` is a record's height, width and channels; without it, the net must declare them. Layers that `trained` has
    under the same name use its weights, as Caffe's test nets do.
    """
    data = data_layer(net)
    net.check_connections()
    tops = zip(data.tops, data.top_shapes(stored), strict=True)
    inputs = tuple(Blob(name, shape, needs_label=index > 0) for index, (name, shape) in enumerate(tops))
    blobs = {blob.name: blob for blob in inputs}
    weights, nodes = _Weights(trained), []
    for layer in net.layers:
        if layer.type in DATA_TYPES:
            if any(layer.loss_weights):
                raise layer.error("is a data layer with a loss_weight. Remove it.", "loss_weight")
            continue
        bottoms = tuple(blobs[name] for name in layer.fields.bottom)
        top_shapes, weight_shapes = shapes.infer(layer, [blob.shape for blob in bottoms], data.batch_size)
        made = _tops(layer, bottoms, top_shapes, blobs)
        nodes.append(Node(layer, bottoms, made, weights.of(layer, weight_shapes), (*weight_shapes,), net.trains(layer)))
    consumed = {blob for node in nodes for blob in node.bottoms}
    return Wiring(
        net, data, inputs, tuple(nodes), blobs, tuple(blob for blob in blobs.values() if blob not in consumed)
    )


def wire_solver(solver: Solver, stored: Shape | None = None, test_net: int = 0) -> tuple[Wiring, Wiring]:
    """Wires the TRAIN net and one TEST net. This runs every check that needs the size of the images."""
    train = wire(solver.train, stored)
    if solver.hdf5:
        hdf5.check_names(node.layer.name for node in train.nodes if node.weights)
    return train, wire(solver.test(test_net), stored, train)


def _tops(layer: Layer, bottoms: tuple[Blob, ...], sizes: shapes.Shapes, blobs: dict[str, Blob]) -> tuple[Blob, ...]:
    made = []
    for index, (name, shape) in enumerate(zip(layer.tops, sizes, strict=True)):
        summary = layer.type in SCORE_TYPES and (index == 0 or layer.type == "Accuracy")
        per_record = bottoms[0].per_record and not summary
        blobs[name] = Blob(name, shape, per_record, any(blob.needs_label for blob in bottoms))
        made.append(blobs[name])
    return tuple(made)


class _Weights:
    """Gives each layer its weights: new ones, those shared by `param` name, or the same-named TRAIN layer's."""

    def __init__(self, trained: Wiring | None) -> None:
        self._trained = trained is None
        self._namesakes = {node.layer.name: node for node in trained.nodes if node.weights} if trained else {}
        self._named: dict[str, Weight] = {}
        self._layers: set[str] = set()

    def of(self, layer: Layer, sizes: shapes.Shapes) -> tuple[Weight, ...]:
        specs = list(layer.fields.param)
        if len(specs) > len(sizes):
            raise layer.error(f"has {len(specs)} param blocks for {len(sizes)} weights. Remove the rest.", "param")
        if not sizes:
            return ()
        if layer.name in self._layers:
            raise layer.error("has the name of an earlier layer, but weights are saved by name. Rename one.", "name")
        self._layers.add(layer.name)
        # Caffe overlooks the rates of exactly three blocks, the way that early BatchNorm layers were written.
        if layer.type == "BatchNorm" and len(specs) != 3 and any(spec.lr_mult for spec in specs):
            raise layer.error("would learn its statistics by gradient. Set lr_mult to 0.", "param")
        specs += [schema.new("Param") for _ in sizes[len(specs) :]]
        if namesake := self._namesakes.get(layer.name):
            if namesake.weight_shapes != tuple(sizes):
                here, there = (", ".join(map(show, each)) for each in (sizes, namesake.weight_shapes))
                raise layer.error(f"has weights of {here} in testing but {there} in training. Make the inputs agree.")
            self._named.update({spec.name: weight for spec, weight in zip(specs, namesake.weights, strict=True)})
            return namesake.weights
        blocks = zip(sizes, fillers_of(layer, len(sizes)), specs, strict=True)
        return tuple(self._one(layer, shape, filler, spec) for shape, filler, spec in blocks)

    def _one(self, layer: Layer, shape: Shape, filler: Message, spec: Message) -> Weight:
        check_filler(layer, filler, shape)
        weight = self._named.get(spec.name) if spec.name else None
        if weight is None:
            weight = self._named[spec.name] = Weight(layer, shape, filler, schema.new("Param"), self._trained)
        shared = f"shares '{spec.name}' with '{weight.owner.name}'"
        permissive = schema.choice(spec, "share_mode") == "PERMISSIVE"
        if shape != weight.shape and not (permissive and prod(shape) == prod(weight.shape)):
            raise layer.error(f"{shared}, but needs {show(shape)}, not {show(weight.shape)}. Make them agree.", "param")
        if weight.trained == self._trained:
            for name in filter(spec.HasField, ("lr_mult", "decay_mult")):
                if weight.spec.HasField(name) and getattr(weight.spec, name) != getattr(spec, name):
                    raise layer.error(f"{shared}, but has another {name}. Make them agree.", name)
                setattr(weight.spec, name, getattr(spec, name))
        return weight
