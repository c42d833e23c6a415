"""Reads what a net's data layer asks of the pipeline: its source, batch size, shapes and transform."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

from trainshed.caffe.formats.layer_types import DATA_TYPES
from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.data_tops import (
    Top,
    Transform,
    cos_tops,
    declared_tops,
    dummy_shapes,
    hdf5_tops,
    label_names,
)
from trainshed.caffe.graph.net import Layer, Net
from trainshed.data.shards.schema import IMAGE, LABEL
from trainshed.errors import InputError

Color = Literal["auto", "grey", "bgr"]
Stored = Shape | Mapping[str, Shape] | None
"""What the data tells of a record: an image's height, width and channels, or the shape of each column."""


@dataclass(frozen=True)
class DataLayer:
    """The settings of a net's data layer, in one form for all data layer types."""

    layer: Layer
    kind: str
    """The layer's type."""
    tops: tuple[str, ...]
    """The blobs' names. Unless it reads columns: the image's, then the label's if the net takes one."""
    batch_size: int
    """The batch size for one device."""
    source: str | None = None
    """The data's path as written. None if the net leaves the data to its caller."""
    source_class: str | None = None
    transform: Transform = field(default_factory=Transform)
    color: Color = "auto"
    """What encoded images are to be decoded to."""
    shapes: tuple[Shape, ...] = ()
    """The shape of one record of each top, channels first and after cropping, where the net declares them."""
    resize: tuple[int, int] | None = None
    """The height and width that ImageData resizes to, before the transform."""
    shuffle: bool = False
    root_folder: str = ""
    """What ImageData puts before each name in its list."""
    columns: tuple[str, ...] = ()
    """The SQL expressions that select a DataFrame's columns."""

    described: tuple[Top, ...] = ()
    """The tops, where the layer names a column for each and declares its shape."""

    @property
    def reads_columns(self) -> bool:
        """Whether its source is a table with a column for each top, and not images with a label each."""
        return bool(self.described) or self.kind == "HDF5Data"

    @property
    def transforms(self) -> list[Transform]:
        return [top.transform for top in self.described] or [self.transform]

    def tops_for(self, net: Net, stored: Stored) -> tuple[Top, ...]:
        if self.reads_columns:
            labels = label_names(net, self.tops)
            tops = self.described or hdf5_tops(self.layer, stored if isinstance(stored, Mapping) else {})
            return tuple(replace(top, is_label=top.name in labels) for top in tops)
        size = None if isinstance(stored, Mapping) else stored
        image = Top(self.tops[0], IMAGE, self._image_shape(size), size or (), "raw", self.transform)
        label = self.shapes[1] if len(self.shapes) > 1 else ()
        return (image, *(Top(name, LABEL, label, (), is_label=True) for name in self.tops[1:]))

    def check_mean(self, mean: Shape, stored: Shape) -> None:
        """Raises unless the mean file's shape, `mean` (channels first), fits the stored images."""
        if mean != (wanted := (stored[2], *stored[:2])):
            text = f"has a mean of {show(mean)} for images of {show(wanted)}. Compute the mean of this data."
            raise self.layer.error(text, "mean_file")

    def _image_shape(self, stored: Shape | None) -> Shape:
        if stored is None:
            if not self.shapes:
                raise self.layer.error("does not declare its images' size. Give the data.")
            return self.shapes[0]
        found = self.transform.result(self.layer, stored)
        declared = self.shapes[0] if self.shapes else found
        declared_sides, found_sides = ([size for size in shape if size != 1] for shape in (declared, found))
        if declared_sides not in (found_sides, [prod(found)]):
            raise self.layer.error(
                f"declares records of {show(declared)}, but the data gives {show(found)} (channels, height, width). "
                "Correct the layer, or resize the images."
            )
        return declared


def data_sources(net: Net) -> list[Layer]:
    """Returns the layers that the data fills. DummyData fills itself, unless the net has no other data layer."""
    layers = [layer for layer in net.layers if layer.type in DATA_TYPES]
    return [layer for layer in layers if layer.type != "DummyData"] or layers


def data_layer(net: Net) -> DataLayer:
    layers = data_sources(net)
    if not layers:
        raise InputError(f"{net.file} has no data layer in the {net.phase} phase. Add one, or check the stage rules.")
    if all(layer.type in ("Input", "DummyData") for layer in layers):
        return _inputs(net, layers)
    if len(layers) > 1:
        raise layers[1].error(f"is a second data layer in the {net.phase} phase. Keep images and labels in one source.")
    return _table(layers[0]) if layers[0].type in ("CoSData", "HDF5Data") else _reader(layers[0])


def _inputs(net: Net, layers: list[Layer]) -> DataLayer:
    tops: list[str] = []
    shapes: list[Shape] = []
    for layer in layers:
        declared = (
            [tuple(shape.dim) for shape in layer.settings.shape] if layer.type == "Input" else dummy_shapes(layer)
        )
        if len(declared) not in (1, len(layer.tops)) or not all(shape and min(shape) > 0 for shape in declared):
            raise layer.error("lacks a usable shape. Give one for each top, with every dim above 0.", "shape")
        tops += layer.tops
        shapes += declared if len(declared) > 1 else declared * len(layer.tops)
    if len(tops) == 2 and set(shapes[0][1:]) <= {1} and not set(shapes[1][1:]) <= {1}:
        tops, shapes = tops[::-1], shapes[::-1]
    described = declared_tops(net, dict(zip(tops, shapes, strict=True)))
    records = {shape[top.time_first] for top, shape in zip(described, shapes, strict=False)}
    if len(records) > 1:
        raise layers[-1].error("declares inputs that the data cannot fill. Give each the same number of records.")
    is_image = len(tops) <= 2 and not any(top.time_first or set(top.shape) - {1} for top in described[1:])
    return DataLayer(
        layers[0],
        "Input",
        tuple(tops),
        records.pop(),
        shapes=tuple(top.shape for top in described),
        described=() if is_image and not described[0].time_first else tuple(described),
    )


def _table(layer: Layer) -> DataLayer:
    settings = layer.settings
    if not (settings.batch_size and settings.source):
        raise layer.error("needs a source and a batch_size above 0. Give both.", "batch_size")
    if layer.type == "CoSData" and settings.dataframe_format != "parquet":
        raise layer.error("has a dataframe_format that is not supported. Use parquet.", "dataframe_format")
    described = tuple(cos_tops(layer)) if layer.type == "CoSData" else ()
    return DataLayer(
        layer,
        layer.type,
        layer.tops,
        settings.batch_size,
        source=settings.source,
        source_class=layer.fields.source_class or None,
        shapes=tuple(top.shape for top in described),
        shuffle=layer.type == "HDF5Data" and settings.shuffle,
        described=described,
    )


def _reader(layer: Layer) -> DataLayer:
    settings, kind = layer.settings, layer.type
    if not settings.batch_size:
        raise layer.error("has no batch_size. Give one above 0.", "batch_size")
    shapes: tuple[Shape, ...] = ()
    resize = None
    if kind == "MemoryData":
        shapes = ((settings.channels, settings.height, settings.width),)
        if not all(shapes[0]):
            raise layer.error("lacks channels, height or width. Give all three.", "memory_data_param")
        if settings.dataframe_format != "parquet":
            raise layer.error("has a dataframe_format that is not supported. Use parquet.", "dataframe_format")
    elif not settings.source:
        raise layer.error("has no source. Add one.")
    if kind == "ImageData" and (settings.new_height or settings.new_width):
        resize = (settings.new_height, settings.new_width)
        if not all(resize):
            raise layer.error("has only one of new_height and new_width. Give both.", "image_data_param")
    return DataLayer(
        layer,
        kind,
        layer.tops,
        settings.batch_size,
        source=settings.source or None,
        source_class=layer.fields.source_class or None,
        transform=Transform.of(layer, layer.fields.transform_param),
        color=_color(layer),
        shapes=shapes,
        resize=resize,
        shuffle=kind == "ImageData" and settings.shuffle,
        root_folder=settings.root_folder if kind == "ImageData" else "",
        columns=tuple(settings.dataframe_column_select) if kind == "MemoryData" else (),
    )


def _color(layer: Layer) -> Color:
    written = layer.fields.transform_param
    if written.force_color and written.force_gray:
        raise layer.error("has both force_color and force_gray. Keep one.", "force_gray")
    if layer.type == "ImageData":
        return "bgr" if layer.settings.is_color else "grey"
    if written.force_gray:
        return "grey"
    if written.force_color or (layer.type == "Data" and layer.settings.force_encoded_color):
        return "bgr"
    if layer.type == "MemoryData" and layer.settings.channels in (1, 3):
        return "grey" if layer.settings.channels == 1 else "bgr"
    return "auto"
