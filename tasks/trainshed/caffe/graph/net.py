"""Parses a net's prototxt, upgrades legacy syntax, and selects its layers by phase, level and stages."""

from dataclasses import dataclass
from typing import Literal

from trainshed.caffe.formats import prototxt, schema
from trainshed.caffe.formats.layer_types import FILLERS, LAYER_TYPES, LOSS_TYPES
from trainshed.caffe.formats.prototxt import Outline
from trainshed.caffe.formats.schema import Message
from trainshed.errors import InputError

Phase = Literal["TRAIN", "TEST"]
_OLD_TRANSFORM = ("scale", "mean_file", "crop_size", "mirror")


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer of a net, with its place in the prototxt for error messages."""

    fields: Message
    file: str
    outline: Outline

    @property
    def name(self) -> str:
        return str(self.fields.name)

    @property
    def type(self) -> str:
        return str(self.fields.type)

    @property
    def settings(self) -> Message:
        """The block that is this type's own, such as `convolution_param`."""
        return getattr(self.fields, LAYER_TYPES[self.type].settings[0])

    @property
    def tops(self) -> tuple[str, ...]:
        """The names of the layer's output blobs. A loss that leaves its top unnamed gets a name here."""
        unnamed = (f"({self.name})",) if self.type in LOSS_TYPES else ()
        return tuple(self.fields.top) or unnamed

    @property
    def loss_weights(self) -> tuple[float, ...]:
        implied = (float(index == 0 and self.type in LOSS_TYPES) for index in range(len(self.tops)))
        return tuple(self.fields.loss_weight or implied)

    def remark(self, text: str, field: str = "") -> str:
        return f"{self.file}, line {self.outline.line_of(field)}: layer '{self.name}' {text}"

    def error(self, text: str, field: str = "") -> InputError:
        return InputError(self.remark(text, field))


@dataclass(frozen=True, eq=False)
class Net:
    """The layers of one phase."""

    name: str
    file: str
    phase: Phase
    layers: tuple[Layer, ...]
    force_backward: bool = False

    def trains(self, layer: Layer) -> bool:
        """Returns whether the layer behaves as in training. Its own `phase` overrides the net's."""
        return (schema.choice(layer.fields, "phase") if layer.fields.HasField("phase") else self.phase) == "TRAIN"

    def check_connections(self) -> None:
        given: set[str] = set()
        for layer in self.layers:
            bottoms = list(layer.fields.bottom)
            for name in bottoms:
                if name not in given:
                    hint = prototxt.suggestion(name, given) or " Correct the name or the include rules."
                    text = f"reads '{name}', which no earlier layer gives in the {self.phase} phase.{hint}"
                    raise layer.error(text, "bottom")
            for index, name in enumerate(layer.fields.top):
                if name in given and bottoms[index : index + 1] != [name]:
                    raise layer.error(f"gives '{name}', as an earlier layer does. Rename one.", "top")
                given.add(name)


@dataclass(frozen=True, eq=False)
class NetFile:
    """A parsed net with the layers of all phases."""

    file: str
    fields: Message
    layers: tuple[Layer, ...]
    notes: tuple[str, ...]
    """Notes for the user on settings that have no effect."""

    def select(self, phase: Phase, solver_state: Message | None = None) -> Net:
        """Returns the net of one phase.

        As in Caffe, the net's own `state` overrides the phase, the solver's overrides both, and stages add up.
        """
        state = schema.new("State", phase=phase)
        state.MergeFrom(self.fields.state)
        if solver_state is not None:
            state.MergeFrom(solver_state)
        layers = tuple(layer for layer in self.layers if _included(layer.fields, state))
        phase = "TRAIN" if schema.choice(state, "phase") == "TRAIN" else "TEST"
        return Net(self.fields.name, self.file, phase, layers, self.fields.force_backward)


def parse_net(text: str, file: str) -> NetFile:
    return net_from(*prototxt.parse(text, "Net", file), file)


def net_from(fields: Message, outline: Outline, file: str) -> NetFile:
    """Checks and upgrades a net that is already parsed, such as one inside a solver."""
    if fields.layer and fields.layers:
        raise InputError(f"{file}, line {outline.line_of('layers')}: 'layers' is mixed with 'layer'. Use only 'layer'.")
    layers = _declared_inputs(fields, outline, file)
    layers += [Layer(layer, file, node) for layer, node in zip(fields.layer, outline.all("layer"), strict=True)]
    layers += [Layer(_upgrade(old), file, node) for old, node in zip(fields.layers, outline.all("layers"), strict=True)]
    for layer in layers:
        _check(layer)
    notes = [note for layer in layers for note in _notes(layer)]
    if fields.debug_info:
        notes.append(f"{file}, line {outline.line_of('debug_info')}: debug_info has no effect here.")
    return NetFile(file, fields, tuple(layers), tuple(notes))


def _included(layer: Message, state: Message) -> bool:
    if layer.include:
        return any(_meets(rule, state) for rule in layer.include)
    return not any(_meets(rule, state) for rule in layer.exclude)


def _meets(rule: Message, state: Message) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def _declared_inputs(net: Message, outline: Outline, file: str) -> list[Layer]:
    """Returns the Input layer that `input`, `input_shape` and `input_dim` stand for, if the net has them."""
    dims = list(net.input_dim)
    shapes = [list(shape.dim) for shape in net.input_shape] + [dims[at : at + 4] for at in range(0, len(dims), 4)]
    line = outline.line_of("input")
    if len(shapes) != len(net.input) or len(dims) % 4 or (dims and net.input_shape):
        raise InputError(f"{file}, line {line}: the inputs and their shapes do not pair up. Give each one input_shape.")
    if not shapes:
        return []
    settings = {"shape": [{"dim": shape} for shape in shapes]}
    fields = schema.new("Layer", name="input", type="Input", top=net.input, input_param=settings)
    return [Layer(fields, file, Outline("input", line))]


def _upgrade(old: Message) -> Message:
    respelled = {"type", "param", "blob_share_mode", "blobs_lr", "weight_decay"}
    layer = schema.new("Layer", **{key.name: value for key, value in old.ListFields() if key.name not in respelled})
    if old.HasField("type"):
        layer.type = schema.OLD_LAYER_TYPES[schema.choice(old, "type")]
    columns = {"name": old.param, "share_mode": old.blob_share_mode, "lr_mult": old.blobs_lr}
    for name, values in {**columns, "decay_mult": old.weight_decay}.items():
        for index, value in enumerate(values):
            setattr(layer.param[index] if index < len(layer.param) else layer.param.add(), name, value)
    for block in (layer.data_param, layer.image_data_param):
        for name in filter(block.HasField, _OLD_TRANSFORM):
            setattr(layer.transform_param, name, getattr(block, name))
            block.ClearField(name)
    return layer


def _check(layer: Layer) -> None:
    fields = layer.fields
    if layer.type not in LAYER_TYPES:
        raise layer.error("has no type. Add one.")
    kind = LAYER_TYPES[layer.type]
    for word, count, (fewest, most) in (
        ("bottom", len(fields.bottom), kind.bottoms),
        ("top", len(fields.top), kind.tops),
    ):
        if not fewest <= count <= most:
            wanted = f"at least {fewest}" if count < fewest else f"at most {most}"
            raise layer.error(f"has {count} {word}s. Give a {layer.type} layer {wanted}.", word)
    for node in layer.outline.descendants():
        if node.name.endswith("filler") and node.all("type") and (filler := node.value_of("type")) not in FILLERS:
            text = f"has the filler '{filler}', which is not supported. Use one of {', '.join(FILLERS)}."
            raise layer.error(text, node.name)
    if fields.include and fields.exclude:
        raise layer.error("has both include and exclude rules. Keep one kind.", "exclude")
    if len(layer.loss_weights) != len(layer.tops):
        raise layer.error("has the wrong number of loss weights. Give one for each top, or none.", "loss_weight")
    if len(fields.propagate_down) not in (0, len(fields.bottom)):
        raise layer.error("has the wrong number of propagate_down. Give one for each bottom.", "propagate_down")


def _notes(layer: Layer) -> list[str]:
    read = LAYER_TYPES[layer.type].settings
    unread = [key.name for key, _ in layer.fields.ListFields() if key.name.endswith("_param") and key.name not in read]
    notes = [layer.remark(f"is a {layer.type}, so its {name} has no effect, as in Caffe.", name) for name in unread]
    if layer.type in ("Data", "ImageData"):
        moved = "outside transform_param, where it has no effect, as in Caffe."
        notes += [layer.remark(f"has {name} {moved}", name) for name in filter(layer.settings.HasField, _OLD_TRANSFORM)]
    if layer.type in ("LSTM", "RNN") and layer.settings.debug_info:
        notes.append(layer.remark("has debug_info, which has no effect here.", "debug_info"))
    if layer.type == "Data" and layer.settings.rand_skip:
        notes.append(layer.remark("has rand_skip, which has no effect, as in Caffe.", "rand_skip"))
    if layer.type == "ImageData" and layer.settings.rand_skip:
        notes.append(layer.remark("has rand_skip, but reading starts at the first image here.", "rand_skip"))
    return notes
