"""Connects a net's layers by their blobs and works out every shape and weight, without TensorFlow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from trainshed.caffe.formats import hdf5, schema
from trainshed.caffe.formats.layer_types import CLASSIFIER_TYPES, SCORE_TYPES
from trainshed.caffe.formats.prototxt import suggestion
from trainshed.caffe.formats.schema import Message, Shape, show
from trainshed.caffe.graph import sequences, shapes
from trainshed.caffe.graph.axes import Shapes, class_axis
from trainshed.caffe.graph.data_layer import DataLayer, Stored, data_layer, data_sources
from trainshed.caffe.graph.data_tops import Top
from trainshed.caffe.graph.fillers import check_filler, fillers_of
from trainshed.caffe.graph.net import Layer, Net
from trainshed.caffe.graph.solver import Solver
from trainshed.errors import InputError

PADDING = -1
"""What fills a sequence up in CaffeOnSpark's files."""


@dataclass(frozen=True, eq=False)
class Blob:
    """One value in the net. A layer that works in place makes a new one under the old name."""

    name: str
    shape: Shape
    """The shape in Caffe's axis order, for a batch of the size that the net declares."""
    per_record: bool = True
    """False for a loss or an accuracy, which describes the whole batch."""
    needs_label: bool = False
    time_first: bool = False
    """Whether the records are along axis 1."""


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
    tops: tuple[Top, ...]
    inputs: tuple[Blob, ...]
    """The blob of each of the data's tops."""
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

    def _classifying(self, labels: Sequence[Blob]) -> list[tuple[Layer, int]]:
        """Returns the layers that take one of these blobs as classes, each with its number of classes."""
        classifiers = [node for node in self.nodes if node.layer.type in CLASSIFIER_TYPES]
        scores = [(node.layer, node.bottoms[0].shape) for node in classifiers if node.bottoms[1] in labels]
        return [(layer, shape[class_axis(layer, shape)]) for layer, shape in scores]

    @property
    def _classifiers(self) -> list[tuple[Layer, int]]:
        return self._classifying([blob for blob in self.inputs if blob.needs_label])

    def index_limits(self, blob: Blob) -> list[tuple[int, int | None]]:
        """Returns the index count and the ignored value of each layer that takes this blob as indices."""
        embeds = [node.layer for node in self.nodes if node.layer.type == "Embed" and blob in node.bottoms]
        limits = [(classes, _ignored_label(layer)) for layer, classes in self._classifying([blob])]
        return limits + [(layer.settings.input_dim, PADDING) for layer in embeds]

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
                wanted.update(values_read(node.layer, node.bottoms))
                nodes.append(node)
        return nodes[::-1]


def _ignored_label(layer: Layer) -> int | None:
    settings = layer.settings if layer.type == "Accuracy" else layer.fields.loss_param
    return settings.ignore_label if settings.HasField("ignore_label") else None


def wire(net: Net, stored: Stored = None, trained: Wiring | None = None) -> Wiring:
    """Connects a net's layers, and infers their shapes and weights.

    Without `stored`, the net must declare its records' shapes. Layers that `trained` has under the same name use its
    weights, as Caffe's test nets do.
    """
    data = data_layer(net)
    net.check_connections()
    tops, sources, wanted = data.tops_for(net, stored), data_sources(net), sequences.read_as_sequences(net)
    inputs = tuple(Blob(top.name, top.blob_shape(data.batch_size), True, top.is_label, top.time_first) for top in tops)
    blobs = {blob.name: blob for blob in inputs}
    weights, nodes = _Weights(trained), []
    for layer in net.layers:
        if layer in sources:
            if any(layer.loss_weights):
                raise layer.error("is a data layer with a loss_weight. Remove it.", "loss_weight")
            continue
        bottoms = tuple(blobs[name] for name in layer.fields.bottom)
        made, sizes = _tops(layer, bottoms, data.batch_size, wanted)
        blobs |= {blob.name: blob for blob in made}
        nodes.append(Node(layer, bottoms, made, weights.of(layer, sizes), tuple(sizes), net.trains(layer)))
    consumed = {blob for node in nodes for blob in node.bottoms}
    return Wiring(
        net, data, tops, inputs, tuple(nodes), blobs, tuple(blob for blob in blobs.values() if blob not in consumed)
    )


def wire_solver(solver: Solver, stored: Stored = None, test_net: int = 0) -> tuple[Wiring, Wiring]:
    """Wires the TRAIN net and one TEST net. This runs every check that needs the size of the images."""
    train = wire(solver.train, stored)
    if solver.hdf5:
        hdf5.check_names(node.layer.name for node in train.nodes if node.weights)
    return train, wire(solver.test(test_net), stored, train)


def values_read(layer: Layer, bottoms: tuple[Blob, ...]) -> tuple[Blob, ...]:
    """Returns the bottoms whose values a layer reads. A Crop takes only the size of its second."""
    return bottoms[:1] if layer.type == "Crop" else bottoms


def _tops(layer: Layer, bottoms: tuple[Blob, ...], records: int, wanted: set[str]) -> tuple[tuple[Blob, ...], Shapes]:
    """Returns a layer's tops and its weights' shapes. `wanted` are the blobs that recurrent layers need time first."""
    given, by_time = [blob.shape for blob in bottoms], [blob.time_first for blob in bottoms]
    sizes, weights = inferred = shapes.infer(layer, given, records, any(by_time) or not wanted.isdisjoint(layer.tops))
    made = []
    time_first = bool(bottoms) and sequences.gives_time_first(layer, given, by_time, inferred, wanted)
    for index, (name, shape) in enumerate(zip(layer.tops, sizes, strict=True)):
        if not bottoms:
            is_sequence = name in wanted and shape[1:2] == (records,)
            made.append(Blob(name, shape, is_sequence or shape[:1] == (records,), time_first=is_sequence))
            continue
        summary = not shape or (layer.type in SCORE_TYPES and (index == 0 or layer.type == "Accuracy"))
        # With time and records on one axis, a record's rows lie apart.
        per_record = bottoms[0].per_record and not summary and (time_first or not by_time[0])
        needs_label = any(blob.needs_label for blob in values_read(layer, bottoms))
        made.append(Blob(name, shape, per_record, needs_label, time_first and not summary))
    return tuple(made), weights


class _Weights:
    """Gives each layer its weights: new ones, those shared by `param` name, or the same-named TRAIN layer's."""

    def __init__(self, trained: Wiring | None) -> None:
        self._trained = trained is None
        self._namesakes = {node.layer.name: node for node in trained.nodes if node.weights} if trained else {}
        self._named: dict[str, Weight] = {}
        self._layers: set[str] = set()

    def of(self, layer: Layer, sizes: Shapes) -> tuple[Weight, ...]:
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
        blocks = zip(sizes, fillers_of(layer, sizes), specs, strict=True)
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
