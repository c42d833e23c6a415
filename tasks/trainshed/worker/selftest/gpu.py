"""Checks of one worker's GPU. Each returns what it found, or raises."""

import os
import subprocess

import keras
import numpy as np
import tensorflow as tf

from trainshed.errors import TrainshedError
from trainshed.launch.local_gpus import OLDEST_DRIVER


def _ask_the_driver(field: str) -> str:
    command = [
        "nvidia-smi",
        f"--query-gpu={field}",
        "--format=csv,noheader",
        "--id",
        os.environ["CUDA_VISIBLE_DEVICES"],
    ]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if answer.returncode:
        raise TrainshedError(f"nvidia-smi failed: {answer.stdout}{answer.stderr}")
    return answer.stdout.strip()


def uuid() -> str:
    return _ask_the_driver("uuid")


def driver() -> str:
    version = _ask_the_driver("driver_version")
    if int(version.partition(".")[0]) < OLDEST_DRIVER:
        raise TrainshedError(f"The driver is {version}, and CUDA 12 needs {OLDEST_DRIVER}")
    return f"{version}, on {_ask_the_driver('name')}"


def cudnn() -> str:
    generator = np.random.default_rng(0)
    images, kernel = (generator.normal(size=shape).astype("float32") for shape in ((2, 16, 16, 8), (3, 3, 8, 8)))
    # With use_cudnn=True, Keras raises where it would fall back.
    recurrent, plain = keras.layers.LSTM(8, use_cudnn=True), keras.layers.LSTM(8, use_cudnn=False)
    with tf.device("GPU"):
        found = [tf.nn.conv2d(images, kernel, 1, "SAME"), recurrent(images[0])]
    plain.build(images[0].shape)
    plain.set_weights(recurrent.get_weights())
    with tf.device("CPU"):
        expected = [tf.nn.conv2d(images, kernel, 1, "SAME"), plain(images[0])]
    for got, wanted in zip(found, expected, strict=True):
        # TensorFloat-32 keeps ten bits.
        np.testing.assert_allclose(got, wanted, rtol=0.02, atol=0.05)
    return "a convolution and an LSTM agree with the CPU"
