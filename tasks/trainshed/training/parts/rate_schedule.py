"""The learning rate of each step, by `train.lr_schedule`."""

import math

import tensorflow as tf

from trainshed.config.recipe import RateSchedule
from trainshed.training.interfaces import Tensor


def rate_at(step: Tensor, base: float, schedule: RateSchedule) -> Tensor:
    step = tf.cast(step, tf.float64)
    warmup_factor = tf.minimum((step + 1) / max(schedule.warmup, 1), 1.0)
    return tf.cast(base * warmup_factor * _decay(step, schedule), tf.float32)


def _decay(step: Tensor, schedule: RateSchedule) -> Tensor:
    gamma = tf.constant(schedule.gamma, tf.float64)
    if schedule.kind == "step":
        start = schedule.every if schedule.start is None else schedule.start
        return gamma ** tf.maximum(tf.floor((step - start) / schedule.every) + 1, 0.0)
    if schedule.kind == "multistep":
        return gamma ** tf.reduce_sum(tf.cast(step >= tf.constant(schedule.at, tf.float64), tf.float64))
    if schedule.kind == "inverse":
        return (1 + gamma * step) ** -schedule.power
    if schedule.kind == "constant" or schedule.horizon is None:
        return 1.0
    done = tf.clip_by_value((step - schedule.warmup) / (schedule.horizon - schedule.warmup), 0.0, 1.0)
    return (1 - done) ** schedule.power if schedule.kind == "polynomial" else (1 + tf.cos(math.pi * done)) / 2
