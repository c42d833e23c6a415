"""Describes each top of a data layer: the column that fills it, its shape and its transform."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.layer_types import SCORE_TYPES, WEIGHTED_TYPES
from trainshed.caffe.formats.schema import Message, Shape, show
from trainshed.caffe.graph.axes import require
from trainshed.caffe.graph.net import Layer, Net
from trainshed.caffe.graph.sequences import read_as_sequences


@dataclass(frozen=True)
class Transform:
    """A `transform_param`. The model applies it, so the pipeline must not."""

    scale: float = 1.0
    mirror: bool = False
    crop_size: int = 0
    mean_file: str | None = None
    mean_values: tuple[float, ...] = ()

    @classmethod
    def of(cls, layer: Layer, written: Message) -> "Transform":
        if written.mean_file and written.mean_value:
            raise layer.error("has both mean_file and mean_value. Keep one.", "mean_value")
        return cls(written.scale, written.mirror, written.crop_size, written.mean_file or None, (*written.mean_value,))

    def result(self, layer: Layer, stored: Shape) -> Shape:
        """Returns the channels, height and width that it makes of the stored height, width and channels."""
        (height, width, channels), crop = stored, self.crop_size
        if crop > min(height, width):
            raise layer.error(f"crops {crop} pixels from {height}x{width} images. Lower crop_size.", "crop_size")
        if len(self.mean_values) not in (0, 1, channels):
            raise layer.error(f"reads {channels} channels. Give one mean_value, or one for each.", "mean_value")
        return channels, crop or height, crop or width


@dataclass(frozen=True)
class Top:
    name: str
    column: str
    shape: Shape
    """The shape of one record, in Caffe's order and after the transform."""
    stored: Shape
    """The shape of one record in a batch of prepared data. Pixels have height, width and channels."""
    pixels: Literal["raw", "encoded"] | None = None
    transform: Transform = Transform()
    time_first: bool = False
    is_label: bool = False

    def blob_shape(self, records: int) -> Shape:
        return (self.shape[0], records, *self.shape[1:]) if self.time_first else (records, *self.shape)

    @property
    def as_image(self) -> Shape:
        """The height, width and channels that the transform sees."""
        channels, height, width = (*self.stored, 1, 1, 1)[:3]
        return self.stored if self.pixels else (height, width, channels)


def cos_tops(layer: Layer) -> list[Top]:
    written = layer.settings.top
    text = f"has {len(layer.tops)} tops, and describes {len(written)}. Give cos_data_param a top for each."
    require(layer, len(written) == len(layer.tops), text, "cos_data_param")
    return [_cos_top(layer, name, each) for name, each in zip(layer.tops, written, strict=True)]


def _cos_top(layer: Layer, name: str, written: Message) -> Top:
    def holds(condition: object, text: str) -> None:
        require(layer, bool(condition), f"has the top '{name}', which {text}", "cos_data_param")

    kind, axes = schema.choice(written, "type"), written.sample_num_axes
    sides = (written.channels, written.height, written.width)
    holds(written.name and written.HasField("type"), "needs its column's name and type. Give both.")
    holds(axes <= 3 and all(sides[:axes]), "needs a sample_num_axes up to 3, and sizes above 0. Correct them.")
    holds(axes == 1 or not written.transpose, "is transposed. Give it a sample_num_axes of 1.")
    outs = (written.out_channels, written.out_height, written.out_width)
    shape, transform = tuple(out or side for out, side in zip(outs, sides, strict=True)), written.transform_param
    top = Top(name, written.name, shape[:axes], sides[:axes], None, Transform.of(layer, transform), written.transpose)
    if "IMAGE" in kind:
        holds(kind == "RAW_IMAGE" or sides[0] in (1, 3), "is an encoded image. Give it 1 or 3 channels.")
        column = f"{written.name}.image" if kind == "ENCODED_IMAGE_WITH_DIM" else written.name
        top = replace(top, column=column, stored=(*sides[1:], sides[0]), pixels="raw" if "RAW" in kind else "encoded")
    elif "ARRAY" not in kind:
        holds(prod(top.stored) == 1, f"is one {kind}, not {show(top.stored)}. Use an array type.")
    made = top.transform.result(layer, top.as_image)
    holds(prod(made) == prod(top.shape), f"comes out as {show(made)}, not {show(top.shape)}. Correct its out_ sizes.")
    return top


def hdf5_tops(layer: Layer, stored: Mapping[str, Shape]) -> list[Top]:
    for name in layer.tops:
        require(layer, name in stored, f"has the top '{name}', and its files have no such dataset. Rename it.", "top")
    return [Top(name, name, stored[name], stored[name]) for name in layer.tops]


def declared_tops(net: Net, declared: Mapping[str, Shape]) -> list[Top]:
    """Builds the tops of Input layers, and infers which have time first, since their shapes do not say."""
    sequences, tops = read_as_sequences(net), []
    leading = {shape[:2] for name, shape in declared.items() if name in sequences}
    labels = label_names(net, list(declared))
    for name, shape in declared.items():
        time_first = len(shape) > 1 and (name in sequences or (name in labels and shape[:2] in leading))
        record = (shape[0], *shape[2:]) if time_first else shape[1:]
        tops.append(Top(name, name, record, record, time_first=time_first))
    return tops


def label_names(net: Net, tops: Sequence[str]) -> set[str]:
    """Returns the tops that no prediction needs: those that meet what the net has learnt only in a loss, if at all."""
    sources, learnt, inputs = {name: {name} for name in tops}, set[str](), set[str]()
    for layer in net.layers:
        # A Crop takes only the size of its second bottom.
        bottoms = layer.fields.bottom[: 1 if layer.type == "Crop" else None]
        if layer.type in SCORE_TYPES or not bottoms:
            continue
        reached = {top for name in bottoms for top in sources.get(name, ())}
        sources |= dict.fromkeys(layer.tops, reached)
        if layer.tops and (layer.type in WEIGHTED_TYPES or learnt.intersection(bottoms)):
            learnt.update(layer.tops)
            inputs |= reached
    return set(tops) - (inputs or set(tops[:1]))


def dummy_shapes(layer: Layer) -> list[Shape]:
    settings, count = layer.settings, len(layer.tops)
    old = [settings.num, settings.channels, settings.height, settings.width]
    lists = old if any(old) else [settings.shape]
    usable = all(len(each) in (1, count) for each in lists) and not (any(old) and settings.shape)
    require(layer, usable, "needs one shape, or one for each top. Correct them.", "dummy_data_param")
    fillers = [filler.type for filler in settings.data_filler]
    require(layer, len(fillers) in (0, 1, count), "needs one data_filler, or one for each top.", "data_filler")
    drawn = {"constant", "gaussian", "uniform"}.issuperset(fillers) and all(
        f.sparse == -1 for f in settings.data_filler
    )
    require(layer, drawn, "has a filler that is meant for weights. Use constant, gaussian or uniform.", "data_filler")
    if any(old):
        return [tuple(each[top % len(each)] for each in old) for top in range(count)]
    return [tuple(settings.shape[top % len(settings.shape)].dim) for top in range(count)]
