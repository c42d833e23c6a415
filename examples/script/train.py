"""A custom training loop under MultiWorkerMirroredStrategy. It imports nothing from trainshed."""

import argparse
import json
import os
from pathlib import Path

import digits
import keras
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--save-every", type=int, default=50)
args = parser.parse_args()

strategy = tf.distribute.MultiWorkerMirroredStrategy()
(pixels, labels), (test_pixels, test_labels) = digits.load()

with strategy.scope():
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(10)])
    optimizer = keras.optimizers.Adam(0.01)
    optimizer.build(model.trainable_variables)

# Each rank has a folder of its own, so all of them may save. Rank 0's is the one that is kept.
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
manager = tf.train.CheckpointManager(checkpoint, os.environ["TRAINSHED_CHECKPOINT_DIR"], max_to_keep=1)
checkpoint.restore(manager.latest_checkpoint)
first_step = int(optimizer.iterations.numpy())
print(f"starting at step {first_step}")


def worker_batches(context):
    records = tf.data.Dataset.from_tensor_slices((pixels, labels))
    records = records.shard(context.num_input_pipelines, context.input_pipeline_id).shuffle(2000, seed=0).repeat()
    return records.batch(context.get_per_replica_batch_size(args.batch_size)).skip(first_step)


def replica_step(inputs, targets):
    with tf.GradientTape() as tape:
        losses = keras.losses.sparse_categorical_crossentropy(targets, model(inputs, training=True), from_logits=True)
        loss = tf.nn.compute_average_loss(losses, global_batch_size=args.batch_size)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


@tf.function
def train_step(batches):
    return strategy.reduce("SUM", strategy.run(replica_step, next(batches)), axis=None)


batches = iter(strategy.distribute_datasets_from_function(worker_batches))
for step in range(first_step + 1, args.steps + 1):
    loss = train_step(batches)
    if step % args.save_every == 0 or step == args.steps:
        manager.save(step)
        print(f"step {step}: loss {loss:.4f}")

if strategy.cluster_resolver.task_id in (0, None):
    folder = Path(os.environ["TRAINSHED_MODEL_DIR"])
    model.save(folder / "model.keras")
    accuracy = float((model(test_pixels).numpy().argmax(axis=1) == test_labels).mean())
    (folder / "metrics.json").write_text(json.dumps({"samples": len(test_labels), "accuracy": accuracy}))
