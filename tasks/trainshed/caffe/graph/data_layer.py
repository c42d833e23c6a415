"""Reads what a net's data layer asks of the pipeline: its source, batch size, shapes and transform."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.layer_types import DATA_TYPES
from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.net import Layer, Net
from trainshed.errors import InputError

Color = Literal["auto", "grey", "bgr"]


@dataclass(frozen=True)
class Transform:
    """A data layer's `transform_param`. The model applies it, so the pipeline must not."""

    scale: float = 1.0
    mirror: bool = False
    crop_size: int = 0
    mean_file: str | None = None
    mean_values: tuple[float, ...] = ()


@dataclass(frozen=True)
class DataLayer:
    """The settings of a net's data layer, in one form for all data layer types."""

    layer: Layer
    kind: str
    """Data, MemoryData, ImageData or Input."""
    tops: tuple[str, ...]
    """The image's blob, then the label's if the net takes one."""
    batch_size: int
    """The batch size for one device."""
    source: str | None = None
    """The data's path as written. None if the net leaves the data to its caller."""
    source_class: str | None = None
    backend: str | None = None
    """LMDB or LEVELDB, for a Data layer."""
    transform: Transform = Transform()
    color: Color = "auto"
    """What encoded images are to be decoded to."""
    shapes: tuple[Shape, ...] = ()
    """The shape of one record of each top, channels first and after cropping, where the net declares them."""
    resize: tuple[int, int] | None = None
    """The height and width that ImageData resizes to, before the transform."""
    shuffle: bool = False
    root_folder: str = ""
    """What ImageData puts before each name in its list."""
    encoded: bool | None = None
    """Whether a DataFrame's images are encoded, if the net says."""
    columns: tuple[str, ...] = ()
    """The SQL expressions that select a DataFrame's columns."""

    def top_shapes(self, stored: Shape | None) -> tuple[Shape, ...]:
        """Returns the tops' shapes for one batch. `stored` is a record's height, width and channels, if known."""
        image = self._image_shape(stored)
        label = self.shapes[1] if len(self.shapes) > 1 else ()
        return ((self.batch_size, *image), (self.batch_size, *label))[: len(self.tops)]

    def check_mean(self, mean: Shape, stored: Shape) -> None:
        """Raises unless the mean file's shape, `mean` (channels first), fits the stored images."""
        if mean != (wanted := (stored[2], *stored[:2])):
            text = f"has a mean of {show(mean)} for images of {show(wanted)}. Compute the mean of this data."
            raise self.layer.error(text, "mean_file")

    def _image_shape(self, stored: Shape | None) -> Shape:
        crop = self.transform.crop_size
        if stored is None:
            if not self.shapes:
                raise self.layer.error("does not declare its images' size. Give the data.")
            return self.shapes[0]
        height, width, channels = stored
        if crop > min(height, width):
            raise self.layer.error(f"crops {crop} pixels from {height}x{width} images. Lower crop_size.", "crop_size")
        if len(self.transform.mean_values) not in (0, 1, channels):
            raise self.layer.error(f"reads {channels} channels. Give one mean_value, or one for each.", "mean_value")
        found = (channels, crop or height, crop or width)
        declared = self.shapes[0] if self.shapes else found
        declared_sides, found_sides = ([size for size in shape if size != 1] for shape in (declared, found))
        if declared_sides not in (found_sides, [prod(found)]):
            raise self.layer.error(
                f"declares records of {show(declared)}, but the data gives {show(found)} (channels, height, width). "
                "Correct the layer, or resize the images."
            )
        return declared


def data_layer(net: Net) -> DataLayer:
    layers = [layer for layer in net.layers if layer.type in DATA_TYPES]
    if not layers:
        raise InputError(f"{net.file} has no data layer in the {net.phase} phase. Add one, or check the stage rules.")
    if all(layer.type == "Input" for layer in layers):
        return _inputs(layers)
    if len(layers) > 1:
        raise layers[1].error(f"is a second data layer in the {net.phase} phase. Keep images and labels in one source.")
    return _reader(layers[0])


def _inputs(layers: list[Layer]) -> DataLayer:
    tops: list[str] = []
    shapes: list[Shape] = []
    for layer in layers:
        declared = [tuple(shape.dim) for shape in layer.settings.shape]
        if len(declared) not in (1, len(layer.tops)) or not all(shape and min(shape) > 0 for shape in declared):
            raise layer.error("lacks a usable shape. Give one for each top, with every dim above 0.", "shape")
        tops += layer.tops
        shapes += declared if len(declared) > 1 else declared * len(layer.tops)
    if len(tops) == 2 and set(shapes[0][1:]) <= {1} and not set(shapes[1][1:]) <= {1}:
        tops, shapes = tops[::-1], shapes[::-1]
    if len(tops) > 2 or any(shape[0] != shapes[0][0] or set(shape[1:]) - {1} for shape in shapes[1:]):
        raise layers[-1].error(
            "declares inputs that the data cannot fill. Declare an image and at most one label each."
        )
    return DataLayer(layers[0], "Input", tuple(tops), shapes[0][0], shapes=tuple(shape[1:] for shape in shapes))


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
        backend=schema.choice(settings, "backend") if kind == "Data" else None,
        transform=_transform(layer),
        color=_color(layer),
        shapes=shapes,
        resize=resize,
        shuffle=kind == "ImageData" and settings.shuffle,
        root_folder=settings.root_folder if kind == "ImageData" else "",
        encoded=settings.image_encoded if kind == "MemoryData" and settings.HasField("image_encoded") else None,
        columns=tuple(settings.dataframe_column_select) if kind == "MemoryData" else (),
    )


def _transform(layer: Layer) -> Transform:
    written = layer.fields.transform_param
    if written.mean_file and written.mean_value:
        raise layer.error("has both mean_file and mean_value. Keep one.", "mean_value")
    mean_file = written.mean_file or None
    return Transform(written.scale, written.mirror, written.crop_size, mean_file, tuple(written.mean_value))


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
