"""Trouble on request, from inside a worker. A test asks for it with files in the folder that TEST_FAULTS names."""

import errno
import json
import os
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.loader.batches import _Records
from trainshed.store import Location

FOLDER = Path(os.environ.get("TEST_FAULTS", os.devnull))


def _rank():
    return json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)


def _asked(name):
    try:
        return (FOLDER / name).read_text() or "yes"
    except OSError:
        return None


def _misbehave(training, zeros):
    time.sleep(float(_asked("pace" if training else "scoring-pace") or 0))
    if not training:
        (FOLDER / "validated").touch()
    time.sleep(float(_asked(f"slow-{_rank()}") or 0))
    if _asked(f"hang-{_rank()}"):
        (FOLDER / f"hang-{_rank()}").unlink()
        time.sleep(3600)
    if _asked(f"bug-{_rank()}"):
        raise ZeroDivisionError("a bug in the model")
    if _asked("show-masks") and training and not (FOLDER / f"mask-{_rank()}").exists():
        (FOLDER / f"mask-{_rank()}").write_bytes(zeros.tobytes())
    return np.float32(np.nan if _asked(f"nan-{_rank()}") else 1)


class Faults(keras.layers.Layer):
    """Multiplies by one, unless something else is asked for."""

    def call(self, features, training=False):
        # The exported model must hold no Python, and is traced after validation.
        if not (training or (_asked("scoring-pace") and not (FOLDER / "validated").exists())):
            return features
        return features * tf.reshape(tf.numpy_function(_misbehave, [training, features == 0], tf.float32), ())

    def compute_output_shape(self, shape):
        return shape


_upload, _savez = Location.upload, np.savez


def _slow_upload(self, source):
    _upload(self, source)
    if "/snapshots/" in self.uri and (seconds := _asked("slow-upload")):
        (FOLDER / "uploading").touch()
        time.sleep(float(seconds))


def _savez_on_a_full_disk(*arguments, **options):
    if _asked("full-disk"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    _savez(*arguments, **options)


def _slow_read(self, batches, read=_Records.training):
    time.sleep(len(batches) * float(_asked(f"slow-reader-{_rank()}") or 0))
    return read(self, batches)


if FOLDER.is_dir():
    _Records.training = _slow_read
    Location.upload, np.savez = _slow_upload, _savez_on_a_full_disk
