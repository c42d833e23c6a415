"""Callbacks, losses and models for tables, as a user would write them."""

import json
import os
import sys
from pathlib import Path

import keras


class Journal:
    def __init__(self, path):
        self._path = Path(path)

    def __call__(self, event):
        line = {"kind": event.kind, "step": event.step, "metrics": event.metrics, "workers": event.workers}
        with self._path.open("a") as file:
            print(json.dumps(line), file=file)


def scaled_error(labels, output, factor=1.0):
    return factor * keras.ops.abs(output[:, 0] - labels)


def one_number(labels, output):
    return keras.ops.mean(output)


def single_score(spec, activation=None):
    return keras.Sequential([keras.Input(spec.input.shape), keras.layers.Dense(1, activation=activation)])


def wrong_input(spec):
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(spec.num_classes)])


def says_its_place(spec, folder):
    place = {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "program": Path(sys.argv[0]).name}
    Path(folder, f"place-{os.getpid()}").write_text(json.dumps(place))
    return keras.Sequential(
        [keras.Input(spec.input.shape), keras.layers.Flatten(), keras.layers.Dense(spec.num_classes)]
    )
