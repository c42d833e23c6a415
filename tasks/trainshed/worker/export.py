"""Writes a model's folder and checks every form in it.

Run as `python -m trainshed.worker.export JOB`, it tries that with the untrained model, and writes what is wrong
to the file `refusal` in the job's scratch folder.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.config.user_code import code_for_serving
from trainshed.data.shards.schema import LABEL
from trainshed.errors import TrainshedError
from trainshed.inference.export import (
    gives_probabilities,
    input_of,
    inputs_from,
    save_model,
    save_schema,
    without_cudnn,
)
from trainshed.inference.export_check import ExportCheck, floats_of
from trainshed.inference.mlflow_model import csv_limits, save_mlflow_files
from trainshed.inference.onnx_file import save_onnx
from trainshed.inference.predictions import Decoding
from trainshed.inference.raw.signature import RawSignature
from trainshed.inference.served_rows import checked_rows
from trainshed.launch.protocol import Job
from trainshed.runs.decisions import Decisions
from trainshed.runs.serving import CODE, SERVING, Serving, for_serving
from trainshed.store import Location
from trainshed.store.records import write_record
from trainshed.training.build import BuiltModel, build_model
from trainshed.training.devices import configure_devices, stock_operations
from trainshed.training.images.batches import open_batches
from trainshed.training.interfaces import Batch

_CHECKED_ROWS = 16
_UNDECIDED = "model.keras, model.onnx and `serve` give scores alone. The threshold or interval is in serving.json."


@contextmanager
def exporting(
    built: BuiltModel, folder: Path, check: ExportCheck, recipe: Recipe, with_onnx: bool, decisions: Decisions
) -> Iterator[tuple[keras.Model, Serving]]:
    """Writes a model's folder, and yields the published model and the record beside it.

    Another process loads the forms meanwhile. They are checked, and the folder is whole, once the block has ended.
    """
    with stock_operations():
        model, prepared = built.parts.publish(), built.prepared
        schema, rows = prepared.schema, _real_rows(built, folder.parent)
        inputs = inputs_from(rows, schema, input_of(model))
        flags = tuple(_output_kinds(built, model, inputs))
        decoding = Decoding(built.all_heads, flags, decisions)
        raw = RawSignature(prepared, recipe, decoding)
        served = checked_rows(prepared, recipe, raw)
        save_model(model, folder, raw.add_to)
        save_schema(prepared, folder)
        for head in built.all_heads:
            head.save(folder)
        limits = [*raw.limits, *(served.limits if served else ()), *csv_limits(schema)]
        limits += [_UNDECIDED] if decisions else []
        serving = Serving(
            recipe=for_serving(recipe),
            gives_probabilities=flags,
            raw=raw.inputs,
            limits=limits,
            decisions=dict(decisions),
        )
        write_record(Location(str(folder / SERVING)), serving)
        if code := code_for_serving(recipe, built.run.code()):
            (folder / CODE).write_bytes(code)

        check.start(folder, model, inputs, served)
        save_mlflow_files(folder, built.all_heads, serving, raw.outputs)
    yield model, serving

    def scored(batch: Batch) -> Any:
        batch = {key: tf.constant(column) for key, column in batch.items()}
        if built.scored_outputs:
            return built.scored_outputs(batch)
        return model(inputs_from(batch, schema, input_of(model)))

    with stock_operations(), without_cudnn(model):
        check.compare(["saved_model", "model.keras"], lambda: scored(rows))
        if served and served.tensors:
            check.compare(["load", "raw"], lambda: floats_of(decoding(served.batch, scored)))
        if with_onnx:
            save_onnx(model, folder, inputs)
        built.parts.export(Location(str(folder)), None)


def _real_rows(built: BuiltModel, scratch: Path) -> Batch:
    prepared = built.prepared
    split = next(name for name in ("test", "validation", "train") if name in prepared.manifest.splits)
    batch = next(iter(open_batches(prepared, split, built.run.recipe, 0, 1, scratch).scoring(0, 1)))
    # A language model gives a score for every word at every place.
    count = 2 if prepared.schema.sampling == "token_stream" else _CHECKED_ROWS
    # oneDNN is very slow to convolve a single record.
    rows = [0, 0] if len(batch[LABEL]) == 1 else slice(count)
    return {key: tf.constant(column[rows]) for key, column in batch.items()}


def _output_kinds(built: BuiltModel, model: keras.Model, inputs: Any) -> Sequence[bool]:
    schema, head = built.prepared.schema, built.all_heads[0]
    from_logits = built.run.recipe.model.from_logits if head.reads_probabilities else True
    if (built.loss and not built.loss.heads) or not head.decodes:
        return []
    return gives_probabilities(model, schema, inputs) if from_logits is None else [not from_logits] * len(schema.labels)


if __name__ == "__main__":
    job, fresh_process = Job.model_validate_json(sys.argv[1]), ExportCheck()
    configure_devices(job)
    try:
        untrained = build_model(job)
        recipe = untrained.run.recipe
        with exporting(untrained, Path(job.scratch) / "model", fresh_process, recipe, recipe.export.onnx, {}):
            pass
    except TrainshedError as error:
        (Path(job.scratch) / "refusal").write_text(str(error))
    os._exit(0)
