"""The Caffe layers that work on each value by itself."""

import math

from keras import ops

from trainshed.models.caffe.axis_order import Call
from trainshed.training.interfaces import Tensor


def relu(call: Call) -> list[Tensor]:
    slope = call.settings.negative_slope
    return [ops.where(call.x > 0, call.x, call.x * slope) if slope else ops.relu(call.x)]


def prelu(call: Call) -> list[Tensor]:
    return [ops.where(call.x > 0, call.x, call.x * call.spread(call.weights[0], 1))]


def elu(call: Call) -> list[Tensor]:
    return [ops.where(call.x > 0, call.x, call.settings.alpha * ops.expm1(ops.minimum(call.x, 0.0)))]


def _shifted(call: Call) -> Tensor:
    return call.x * call.settings.scale + call.settings.shift


def _log_of_base(call: Call) -> float:
    return 1.0 if call.settings.base == -1 else math.log(call.settings.base)


def power(call: Call) -> list[Tensor]:
    exponent = call.settings.power
    if exponent == 0:
        return [ops.ones_like(call.x)]
    return [_shifted(call) if exponent == 1 else ops.power(_shifted(call), exponent)]


def exp(call: Call) -> list[Tensor]:
    return [ops.exp(_shifted(call) * _log_of_base(call))]


def log(call: Call) -> list[Tensor]:
    return [ops.log(_shifted(call)) / _log_of_base(call)]


def threshold(call: Call) -> list[Tensor]:
    return [ops.cast(call.x > call.settings.threshold, "float32")]
