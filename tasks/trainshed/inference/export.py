"""Saves, loads and inspects the published model."""

import hashlib
import keyword
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import LABEL_SUMMARY, SCHEMA, Schema, class_lines
from trainshed.inference.keras_file import save_keras_file
from trainshed.runs.decisions import Decisions
from trainshed.store import Location
from trainshed.store.records import write_record
from trainshed.training.inspection import all_layers
from trainshed.training.interfaces import Batch
from trainshed.training.logits import are_probabilities
from trainshed.training.parts.ensemble import ensemble_of


def by_label(outputs: Any, schema: Schema) -> list[Any]:
    """Returns each label's output. A model with several labels gives a dict, and a Caffe net may give further blobs."""
    if len(schema.labels) > 1:
        return [outputs[label.name] for label in schema.labels]
    return list(tf.nest.flatten(outputs)[:1])


def inputs_from(batch: Batch, schema: Schema, wanted: Any) -> Any:
    """Returns a stored batch as a published model takes it. `wanted` is the spec of its input, or a dict of them."""
    keys = schema.input_keys
    if isinstance(wanted, dict):
        return {name: tf.cast(batch[keys[name]], spec.dtype) for name, spec in wanted.items()}
    return tf.cast(batch[next(iter(keys.values()))], wanted.dtype)


def input_of(model: keras.Model) -> Any:
    return model.input if isinstance(getattr(model, "input", None), dict) else model.inputs[0]


def gives_probabilities(model: keras.Model, schema: Schema, inputs: Any) -> list[bool]:
    """Returns whether each label's output holds probabilities. The values of a SavedModel cannot show that."""
    if schema.sampling != "rows" or all(label_kind(label).is_number for label in schema.labels):
        return [False] * len(schema.labels)
    traced: list[Any] = []
    tf.function(lambda given: traced.extend(by_label(model(given), schema)), autograph=False).get_concrete_function(
        inputs
    )
    samples = [partial(lambda n: by_label(model(inputs), schema)[n], n) for n in range(len(schema.labels))]
    return list(map(are_probabilities, traced, samples))


def save_schema(prepared: Prepared, folder: Path) -> None:
    """Writes what is needed to turn raw values into the model's inputs, and its outputs into classes."""
    schema = prepared.schema
    write_record(Location(str(folder / SCHEMA)), schema)
    summary = [file.name for file in prepared.manifest.files if file.name == LABEL_SUMMARY]
    for name in [*filter(None, (each.file for each in schema.fields)), *summary]:
        (folder / name).write_bytes(prepared.read(name))
    if names := schema.label.column.names:
        (folder / "classes.txt").write_text(class_lines(names), encoding="utf-8")


def load_saved_model(folder: Path) -> tuple[Any, Any]:
    """Returns the SavedModel, which needs none of the user's code, and the spec of its input, or a dict of them."""
    # TensorFlow reads the path as a glob, and so misses one with brackets.
    with tempfile.TemporaryDirectory() as plain:
        (link := Path(plain) / "saved_model").symlink_to(folder / "saved_model")
        saved = tf.saved_model.load(str(link))
    return saved, saved.serve.concrete_functions[0].structured_input_signature[0][0]


def served(saved: Any, inputs: Any) -> Any:
    """Calls a SavedModel. A single record goes twice, since oneDNN would convolve it hundreds of times slower."""
    if tf.nest.flatten(inputs)[0].shape[0] != 1:
        return saved.serve(inputs)
    outputs = saved.serve(tf.nest.map_structure(lambda column: tf.repeat(column, 2, axis=0), inputs))
    return tf.nest.map_structure(lambda column: column[: column.shape[0] // 2], outputs)


def weights_sha256(model: keras.Model, decisions: Decisions) -> str:
    """The hash names a model's version, so it also covers a threshold or an interval."""
    digest = hashlib.sha256()
    for array in model.get_weights():
        digest.update(np.ascontiguousarray(array).tobytes())
    for decision in decisions.values():
        digest.update(decision.model_dump_json().encode())
    return digest.hexdigest()


def save_model(model: keras.Model, folder: Path, add_endpoints: Callable[[Any, Any], None] | None = None) -> None:
    """Writes `model.keras` and the SavedModel. `add_endpoints` gets its archive and the traced function `serve`."""
    folder.mkdir(parents=True, exist_ok=True)
    save_keras_file(model, folder / "model.keras")
    archive = keras.export.ExportArchive()
    # Keras searches all that it tracks for lookup tables, and a wide table's input layers would take longest.
    for tracked in [layer for layer in model.layers if layer.weights] if ensemble_of(model) else [model]:
        archive.track(tracked)
    with without_cudnn(model):
        serve = archive.add_endpoint("serve", model.__call__, [signature_of_model(model)])
        if add_endpoints:
            add_endpoints(archive, serve)
        archive.write_out(str(folder / "saved_model"), verbose=False)


@contextmanager
def without_cudnn(model: keras.Model) -> Iterator[None]:
    """Keeps recurrent layers that are traced on a GPU free of an operation that no CPU can serve."""
    recurrent = [(layer, layer.use_cudnn) for layer in all_layers(model) if hasattr(layer, "use_cudnn")]
    for layer, _ in recurrent:
        layer.use_cudnn = False
    try:
        yield
    finally:
        for layer, setting in recurrent:
            layer.use_cudnn = setting


def signature_of_model(model: keras.Model) -> Any:
    given = input_of(model)
    return named_specs(given) if isinstance(given, dict) else named_specs({given.name: given})[given.name]


def named_specs(inputs: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    """Returns a spec for each input, under a name that a signature takes. `serving.json` maps them back.

    Those are ASCII names of Python arguments that start with a letter, and differ in more than their case.
    """
    specs: dict[str, tf.TensorSpec] = {}
    taken = {"self"}
    for name, tensor in inputs.items():
        plain = re.sub(r"\W", "_", name, flags=re.ASCII)
        if not plain[:1].isalpha():
            plain = "x_" + re.sub(r"\W", lambda found: f"u{ord(found[0]):04x}", name, flags=re.ASCII)
        while keyword.iskeyword(plain) or plain.lower() in taken:
            plain += "_"
        taken.add(plain.lower())
        specs[name] = tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype, plain)
    return specs
