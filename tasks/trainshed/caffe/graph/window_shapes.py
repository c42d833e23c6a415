"""The shapes of the layers that slide a window over an image, or cut one out."""

from dataclasses import dataclass
from math import ceil, prod

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Shape, show
from trainshed.caffe.graph.axes import (
    TIED_TO_BATCH,
    Inferred,
    Shapes,
    axis_of,
    require,
    require_equal,
    require_images,
    with_bias,
)
from trainshed.caffe.graph.net import Layer


@dataclass(frozen=True)
class Window:
    """A convolution's or a pooling's geometry, by spatial axis."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape


def window(layer: Layer, space: Shape) -> Window:
    settings = layer.settings

    def sizes(field: str, default: int) -> Shape:
        written = getattr(settings, field)
        values = tuple(written) if layer.type != "Pooling" else (written,) * settings.HasField(field)
        pair = [f"{field.removesuffix('_size')}_{side}" for side in "hw"] if field != "dilation" else []
        if any(map(settings.HasField, pair)):
            # Only a convolution's padding may leave one side out.
            whole = all(map(settings.HasField, pair)) or (layer.type != "Pooling" and field == "pad")
            if values or len(space) != 2 or not whole:
                raise layer.error(f"needs either {field} or, in two dimensions, both {' and '.join(pair)}.", field)
            values = tuple(getattr(settings, name) for name in pair)
        if len(values) not in (0, 1, len(space)):
            raise layer.error(f"has {len(values)} values of {field}. Give 1 or {len(space)}.", field)
        values = values if len(values) > 1 else (values or (default,)) * len(space)
        if field != "pad" and not all(values):
            raise layer.error(f"needs a {field} above 0. Give one.", field)
        return values

    stride, pad = sizes("stride", 1), sizes("pad", 0)
    if layer.type != "Pooling":
        return Window(sizes("kernel_size", 0), stride, pad, sizes("dilation", 1))
    if not settings.global_pooling:
        return Window(sizes("kernel_size", 0), stride, pad, (1, 1))
    if any(map(settings.HasField, ("kernel_size", "kernel_h", "kernel_w"))) or any(pad) or stride != (1, 1):
        raise layer.error("pools globally. Remove its kernel, stride and pad.", "global_pooling")
    return Window(space, stride, pad, (1, 1))


def convolution(layer: Layer, bottoms: Shapes) -> Inferred:
    settings, shape = layer.settings, bottoms[0]
    require_equal(layer, bottoms, bottoms)
    require(layer, len(layer.tops) == len(bottoms), "needs one top for each bottom. Pair them up.", "top")
    axis = axis_of(layer, shape, settings.axis)
    require(layer, axis > 0, f"takes axis 0 for its channels, {TIED_TO_BATCH}", "axis")
    channels, space = shape[axis], shape[axis + 1 :]
    require(layer, 1 <= len(space) <= 3, f"convolves {len(space)} axes of {show(shape)}. Give it 1 to 3.", "bottom")
    group, outputs = settings.group, settings.num_output
    even = group and channels % group == 0 and outputs % group == 0
    require(layer, even, f"has {channels} inputs and {outputs} outputs. Choose a group that divides both.", "group")
    at = window(layer, space)
    sides = zip(space, at.kernel, at.stride, at.pad, at.dilation, strict=True)
    if layer.type == "Deconvolution":
        out = [stride * (size - 1) + gap * (kernel - 1) + 1 - 2 * pad for size, kernel, stride, pad, gap in sides]
        return [(*shape[:axis], outputs, *out)] * len(bottoms), with_bias(
            layer, (channels, outputs // group, *at.kernel)
        )
    out = [(size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in sides]
    return [(*shape[:axis], outputs, *out)] * len(bottoms), with_bias(layer, (outputs, channels // group, *at.kernel))


def pooling(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, method = bottoms[0], schema.choice(layer.settings, "pool")
    require_images(layer, shape)
    require(layer, len(layer.tops) == 1 or method == "MAX", "has two tops, which only MAX gives. Remove one.", "top")
    at, out = window(layer, shape[2:]), []
    require(layer, method != "STOCHASTIC" or not any(at.pad), "pads a STOCHASTIC pooling. Use MAX or AVE.", "pad")
    rounds_up = [layer.settings.ceil_mode, schema.choice(layer.settings, "round_mode") == "CEIL"]
    agree = len(set(rounds_up)) == 1 or not all(map(layer.settings.HasField, ("ceil_mode", "round_mode")))
    require(layer, agree, "has a ceil_mode and a round_mode that disagree. Keep the one that is meant.", "ceil_mode")
    for size, kernel, stride, pad in zip(shape[2:], at.kernel, at.stride, at.pad, strict=True):
        require(layer, pad < kernel, "has a pad as large as its kernel. Lower it.", "pad")
        round_up = stride - 1 if all(rounds_up) else 0
        count = (size + 2 * pad - kernel + round_up) // stride + 1
        if any(at.pad) and (count - 1) * stride >= size + pad:
            count -= 1
        require(layer, (count - 1) * stride < size + pad, "has a window outside its input. Lower its stride.", "stride")
        out.append(count)
    return [(*shape[:2], *out)] * len(layer.tops), []


def pyramid(layer: Layer, shape: Shape) -> list[Layer]:
    """Returns the Pooling layers that an SPP layer stands for."""
    levels = []
    for level in range(layer.settings.pyramid_height):
        settings = {"pool": layer.settings.pool}
        for side, size in zip("hw", shape[2:], strict=True):
            kernel = ceil(size / 2**level)
            pad = (kernel * 2**level - size + 1) // 2
            settings |= {f"kernel_{side}": kernel, f"stride_{side}": kernel, f"pad_{side}": pad}
        fields = schema.new("Layer", name=layer.name, type="Pooling", top=layer.tops, pooling_param=settings)
        levels.append(Layer(fields, layer.file, layer.outline))
    return levels


def pyramid_pooling(layer: Layer, bottoms: Shapes) -> Inferred:
    shape, height = bottoms[0], layer.settings.pyramid_height
    require_images(layer, shape)
    fits = 0 < height <= min(shape[2:]).bit_length()
    require(layer, fits, f"has a pyramid_height that {show(shape)} does not allow. Change it.", "pyramid_height")
    tops = [pooling(level, bottoms)[0][0] for level in pyramid(layer, shape)]
    return tops if height == 1 else [(shape[0], sum(prod(top[1:]) for top in tops))], []


def crop_offsets(layer: Layer, shape: Shape) -> Shape:
    axis, written = axis_of(layer, shape, layer.settings.axis), tuple(layer.settings.offset)
    cropped = len(shape) - axis
    require(layer, len(written) in (0, 1, cropped), f"has {len(written)} offsets. Give 1 or {cropped}.", "offset")
    return (0,) * axis + (written if len(written) > 1 else (written or (0,)) * cropped)


def crop(layer: Layer, bottoms: Shapes) -> Inferred:
    (shape, like), axis = bottoms, axis_of(layer, bottoms[0], layer.settings.axis)
    require_equal(layer, bottoms, [len(shape), len(like)])
    top = (*shape[:axis], *like[axis:])
    require(layer, top[0] == shape[0], f"crops axis 0, {TIED_TO_BATCH}", "axis")
    fits = all(start + part <= size for start, part, size in zip(crop_offsets(layer, shape), top, shape, strict=True))
    require(
        layer, fits, f"cannot cut {show(top)} out of {show(shape)}. Lower its offset, or swap its bottoms.", "offset"
    )
    return [top], []
