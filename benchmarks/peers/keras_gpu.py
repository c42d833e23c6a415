"""Keras's own `fit` with XLA, on a model of the part `gpu`: `python keras_gpu.py SIZES_AS_JSON`."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

sys.path.append(str(Path(__file__).parents[1] / "models"))
SIZE, WORDS = json.loads(sys.argv[1]), 10_000
chance = np.random.default_rng(0)


def with_batch():
    """Returns the model, its optimizer, and a batch's inputs and labels."""
    import large

    name, rows, sgd = SIZE["name"], SIZE["batch"], keras.optimizers.SGD(0.01, 0.9)
    if name == "clicks":
        from trainshed.data.loader.batches import open_batches
        from trainshed.data.shards.prepared import Prepared
        from trainshed.inference.export import input_of, inputs_from
        from trainshed.runs.run import Run
        from trainshed.runs.stage_results import PrepareResult
        from trainshed.store import Location

        run = Run.open(SIZE["run"])
        prepared = Prepared.open(Location(run.result_of(PrepareResult).prepared)).for_model(run.recipe)
        read = open_batches(prepared, "train", run.recipe, 0, 1, Path()).training(range(1))
        batch, model = (
            {key: it[0] for key, it in read.items()},
            keras.saving.load_model(f"{run.model_folder}/model.keras"),
        )
        return model, keras.optimizers.Adam(), inputs_from(batch, prepared.schema, input_of(model)), batch["label"]
    if name == "resnet":
        images = chance.integers(0, 256, (rows, SIZE["side"], SIZE["side"], 3), np.uint8)
        model = large.resnet(SimpleNamespace(input=images[0]), **SIZE["args"])
        return model, sgd, images, chance.integers(0, SIZE["args"]["classes"], rows)
    tokens, labels = chance.integers(0, WORDS, (2, rows, SIZE["length"]), np.int32)
    if name == "transformer":
        model = large.transformer(SimpleNamespace(input=tokens[0], num_classes=WORDS), **SIZE["args"])
        return model, keras.optimizers.AdamW(0.0001), tokens, labels
    units, layers = SIZE["args"]["units"], keras.layers
    stack = [layers.Embedding(WORDS, units), *(layers.LSTM(units, return_sequences=True) for _ in range(2))]
    return keras.Sequential([*stack, layers.Dense(WORDS)]), sgd, tokens, labels


def main():
    began = time.perf_counter()
    keras.config.set_dtype_policy("mixed_bfloat16")
    model, optimizer, inputs, labels = with_batch()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=SIZE["name"] != "clicks")
    model.compile(optimizer, loss, jit_compile=True)
    batches = tf.data.Dataset.from_tensors((inputs, labels)).repeat()
    if tf.config.list_physical_devices("GPU"):
        batches = batches.apply(tf.data.experimental.prefetch_to_device("GPU:0", 2))
    model.fit(batches, steps_per_epoch=1, verbose=0)
    first = time.perf_counter()
    history = model.fit(batches, steps_per_epoch=SIZE["steps"], verbose=0).history
    assert np.isfinite(history["loss"]).all()
    print(json.dumps({"step": (time.perf_counter() - first) / SIZE["steps"], "first": first - began}))


main()
