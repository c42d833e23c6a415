"""A stand-in for a GPU: a model whose backward pass takes time and no processor."""

import time

import keras
import tensorflow as tf
from keras import layers

from trainshed.training import xla
from trainshed.training.devices import stock_operations, uses_cpu_kernels


class Sleep(layers.Layer):
    """Sleeps in the backward pass, and half as long where that is traced to be compiled."""

    def __init__(self, seconds, **options):
        super().__init__(**options)
        self.seconds, self.supports_jit = seconds, False

    def get_config(self):
        return super().get_config() | {"seconds": self.seconds}

    def call(self, features):
        seconds = self.seconds if uses_cpu_kernels() else self.seconds / 2

        def slept(upstream):
            time.sleep(seconds)
            return upstream

        def backward(upstream):
            return tf.ensure_shape(tf.numpy_function(slept, [upstream], upstream.dtype), upstream.shape)

        return tf.custom_gradient(lambda given: (tf.identity(given), backward))(features)


def _as_if_compiled(function):
    """XLA cannot sleep. Like a function that it has compiled, this one gives no output before it has them all."""

    def all_at_once(*arguments):
        results = stock_operations()(function)(*arguments)
        with tf.control_dependencies(tf.nest.flatten(results)):
            return tf.nest.map_structure(tf.identity, results)

    return tf.function(all_at_once, autograph=False)


def sleeper(spec, seconds, depth=12, compiles=False):
    if compiles:
        xla.on_gpu, xla.compiled, xla._obstacle = lambda: True, _as_if_compiled, lambda *_: None
    stack = [each for _ in range(depth) for each in (layers.Dense(1024, "tanh"), Sleep(seconds / depth))]
    return keras.Sequential([keras.Input(spec.input.shape), layers.Flatten(), *stack, layers.Dense(spec.num_classes)])
