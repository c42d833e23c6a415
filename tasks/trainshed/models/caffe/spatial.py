"""The layers that slide a window: Convolution, Deconvolution, Pooling, SPP and LRN; and Crop."""

from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.schema import Shape
from trainshed.caffe.graph import window_shapes
from trainshed.caffe.graph.axes import axis_of
from trainshed.caffe.graph.window_shapes import Window, window
from trainshed.models.caffe.axis_order import Call, held_axis, reshape, stock
from trainshed.training.cpu import never_alone
from trainshed.training.interfaces import Tensor

# Finite, so that it can be written into a model's JSON.
_LOWEST = float(np.finfo(np.float32).min)


def convolution(call: Call) -> list[Tensor]:
    axis = axis_of(call.node.layer, call.shape, call.settings.axis)
    at = window(call.node.layer, call.shape[axis + 1 :])
    # Axes before the channels count as more records.
    inner, outer = (call.shape[0], *call.shape[axis:]), (call.shape[0], *call.top_shape[axis:])
    rank, tops = len(inner), []
    for bottom in call.bottoms:
        x = reshape(bottom, call.shape, inner)
        y = _grouped(call, x if rank == 4 else ops.moveaxis(x, 1, -1), at)
        tops.append(reshape(y if rank == 4 else ops.moveaxis(y, -1, 1), outer, call.top_shape))
    return tops


def _grouped(call: Call, x: Tensor, at: Window) -> Tensor:
    """Convolves each group separately, since TensorFlow has no CPU gradient for grouped convolutions."""
    groups, kernel, bias = call.settings.group, call.weights[0], list(call.weights[1:])
    convolve = _deconvolve if call.node.layer.type == "Deconvolution" else _convolve
    if groups == 1:
        return convolve(call, x, [kernel, *bias], at)
    if convolve is _convolve and groups == x.shape[-1] and len(at.kernel) == 2 and len(set(at.stride)) == 1:
        return _convolve(call, x, [ops.reshape(kernel, (*at.kernel, groups, -1)), *bias], at, depthwise=True)
    parts = zip(*(ops.split(tensor, groups, axis=-1) for tensor in (x, kernel, *bias)), strict=True)
    return ops.concatenate([convolve(call, part, weights, at) for part, *weights in parts], axis=-1)


def _convolve(call: Call, x: Tensor, weights: list[Tensor], at: Window, depthwise: bool = False) -> Tensor:
    # A stride cannot go with a dilation, so the two together take every position and then drop some.
    strides = (1,) * len(at.stride) if max(at.dilation) > 1 else at.stride
    centred = all(2 * pad == gap * (size - 1) for pad, gap, size in zip(at.pad, at.dilation, at.kernel, strict=True))
    # oneDNN is very slow to pad an input that is smaller than the kernel.
    fits = all(size >= reach for size, reach in zip(x.shape[1:-1], at.kernel, strict=True))
    padding = "same" if centred and fits and max(strides) == 1 else "valid"
    if padding == "valid" and any(at.pad):
        x = ops.pad(x, [(0, 0), *((pad, pad) for pad in at.pad), (0, 0)])
    kernel = weights[0]
    options: dict[str, object] = {"strides": strides, "padding": padding, "dilation_rate": at.dilation}
    if call.symbolic:
        options |= {"kernel_size": at.kernel, "use_bias": len(weights) > 1}
        if depthwise:
            layer = keras.layers.DepthwiseConv2D(depth_multiplier=kernel.shape[-1], **options)
        else:
            layer = getattr(keras.layers, f"Conv{len(at.kernel)}D")(kernel.shape[-1], **options)
        y = stock(layer, x, weights)
    else:
        y = never_alone(lambda given: (ops.depthwise_conv if depthwise else ops.conv)(given, kernel, **options), x)
        y = tf.nn.bias_add(y, weights[1]) if len(weights) > 1 else y
    return y if strides == at.stride else y[(slice(None), *(slice(None, None, step) for step in at.stride))]


def _dilated(kernel: Tensor, gaps: Shape) -> Tensor:
    for axis, (size, gap) in enumerate(zip(kernel.shape, gaps, strict=False)):
        if gap > 1:
            places = np.eye(gap * (size - 1) + 1, dtype=np.float32)[:, ::gap]
            kernel = ops.moveaxis(ops.tensordot(places, kernel, ([1], [axis])), 0, axis)
    return kernel


def _deconvolve(call: Call, x: Tensor, weights: list[Tensor], at: Window) -> Tensor:
    # TensorFlow cannot dilate a transposed convolution on a CPU, so the kernel holds the gaps.
    kernel, bias, rank = _dilated(weights[0], at.dilation), weights[1:], len(at.kernel)
    if call.symbolic:
        kind = getattr(keras.layers, f"Conv{rank}DTranspose")
        y = stock(
            kind(kernel.shape[-2], tuple(kernel.shape[:rank]), at.stride, use_bias=bool(bias)), x, [kernel, *bias]
        )
    else:
        y = ops.conv_transpose(x, kernel, at.stride)
        y = tf.nn.bias_add(y, bias[0]) if bias else y
    return y[(slice(None), *(slice(pad, pad + size) for pad, size in zip(at.pad, call.top_shape[-rank:], strict=True)))]


def crop(call: Call) -> list[Tensor]:
    parts = [slice(None)] * len(call.shape)
    for axis, start in list(enumerate(window_shapes.crop_offsets(call.node.layer, call.shape)))[1:]:
        parts[held_axis(call.shape, axis)] = slice(start, start + call.top_shape[axis])
    return [call.x[tuple(parts)]]


def pyramid_pooling(call: Call) -> list[Tensor]:
    levels = []
    for layer in window_shapes.pyramid(call.node.layer, call.shape):
        [shape], _ = window_shapes.pooling(layer, call.shapes)
        node = replace(call.node, layer=layer, tops=(replace(call.node.tops[0], shape=shape),))
        levels.append(reshape(pooling(replace(call, node=node))[0], shape, (shape[0], prod(shape[1:]))))
    return [call.as_top(ops.concatenate(levels, 1), (call.shape[0], prod(call.top_shape[1:])))]


def pooling(call: Call) -> list[Tensor]:
    space, out = call.shape[2:], call.top_shape[2:]
    at, method = window(call.node.layer, space), schema.choice(call.settings, "pool")
    # Caffe rounds the output's size up, so the last window may reach beyond the padding.
    sides = list(zip(space, out, at.kernel, at.stride, at.pad, strict=True))
    margins = [(pad, max((count - 1) * stride + kernel - size - pad, 0)) for size, count, kernel, stride, pad in sides]
    x = call.x
    if np.any(margins):
        x = ops.pad(x, [(0, 0), *margins, (0, 0)], constant_values=_LOWEST if method == "MAX" else 0.0)
    if method == "STOCHASTIC":
        return [_stochastic(call, _windows(x, at, out))]
    if method == "MAX":
        maxima = ops.max_pool(x, at.kernel, at.stride)
        return [maxima, _positions(_windows(x, at, out), at, out, space[1])] if len(call.node.tops) > 1 else [maxima]
    # The mean counts the padding, but not what lies beyond it.
    counted = [
        np.minimum(kernel, size + 2 * pad - stride * np.arange(count)) for size, count, kernel, stride, pad in sides
    ]
    correction = (np.prod(at.kernel) / np.outer(*counted)).astype(np.float32)[..., None]
    means = ops.average_pool(x, at.kernel, at.stride)
    return [means if np.all(correction == 1) else means * correction]


def _windows(x: Tensor, at: Window, out: Shape) -> Tensor:
    """Returns each window's values in row-major order, along a new last axis."""
    (down, across), (rows, columns) = at.stride, out
    views = [
        x[:, row : row + (rows - 1) * down + 1 : down, column : column + (columns - 1) * across + 1 : across]
        for row, column in product(*map(range, at.kernel))
    ]
    return ops.stack(views, axis=-1)


def _positions(windows: Tensor, at: Window, out: Shape, width: int) -> Tensor:
    """Returns where in its channel each maximum lies: MAX pooling's second top."""
    rows, columns = (np.arange(count) * step - pad for count, step, pad in zip(out, at.stride, at.pad, strict=True))
    corners = np.add.outer(rows * width, columns).astype(np.int32)[..., None]
    best = ops.argmax(windows, axis=-1)
    return ops.cast(best // at.kernel[1] * width + best % at.kernel[1] + corners, "float32")


def _stochastic(call: Call, windows: Tensor) -> Tensor:
    """Applies stochastic pooling.

    Training draws a value with a probability in proportion to it. Testing takes the expectation.
    """
    total = ops.sum(windows, axis=-1)
    if not call.node.training or call.symbolic:
        return ops.divide_no_nan(ops.sum(ops.square(windows), axis=-1), total)
    threshold = total * keras.random.uniform(ops.shape(total), seed=call.seeds)
    drawn = ops.argmax(ops.cast(ops.cumsum(windows, axis=-1) >= threshold[..., None], "int32"), axis=-1)
    return ops.sum(windows * ops.one_hot(drawn, windows.shape[-1]), axis=-1)


def lrn(call: Call) -> list[Tensor]:
    settings, x, size = call.settings, call.x, call.settings.local_size
    margin = (size // 2, size // 2)
    if schema.choice(settings, "norm_region") == "WITHIN_CHANNEL":
        means = ops.average_pool(ops.pad(x * x, [(0, 0), margin, margin, (0, 0)]), size, 1)
        # Caffe leaves k out here.
        return [x * ops.power(means * settings.alpha + 1.0, -settings.beta)]
    if not call.symbolic:
        return [tf.nn.local_response_normalization(x, size // 2, settings.k, settings.alpha / size, settings.beta)]
    squares = ops.pad(x * x, [(0, 0), (0, 0), (0, 0), margin])
    sums = reduce(ops.add, (squares[:, :, :, start : start + call.shape[1]] for start in range(size)))
    return [x * ops.power(sums * (settings.alpha / size) + settings.k, -settings.beta)]
