"""Records tiny stores with the installed trainshed: `python -m tests.released.record FOLDER`.

Run it in a checkout of the release. Each case becomes a folder with the user's files, the bucket as the run left it,
and what that release answered when it was asked to predict and to resume. The stores lie on a moto server, because
a run records its addresses and an s3:// one is the same on every machine.
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import yaml
from moto.server import ThreadedMotoServer

import tests.conftest  # noqa: F401 - sets the dummy credentials
from tests.support.data import make_image_folder, make_lmdb, make_text, pictures, sentences
from tests.support.projects import table_recipe

STEPS, RESUMED_STEPS = 6, 12
ADAM = {"optimizer": {"name": "adam"}, "learning_rate": 0.01}
TRAIN = {"steps": STEPS, "batch_size": 8, "log_every": 1, "validate_every": 3}
MLP = {"builder": "mlp", "args": {"units": [4]}}
OWN_MODEL = """import keras

from trainshed.spec import DataSpec


def build(spec: DataSpec, filters: int):
    layers = [keras.layers.Conv2D(filters, 3), keras.layers.BatchNormalization(), keras.layers.Flatten()]
    return keras.Sequential([keras.Input(spec.input.shape), *layers, keras.layers.Dense(spec.num_classes)])
"""
SOLVER = """net: "net.prototxt"
base_lr: 0.05 lr_policy: "inv" gamma: 0.1 power: 0.75 momentum: 0.9 weight_decay: 0.0005
max_iter: 6 display: 1 snapshot: 3 snapshot_prefix: "caffe" random_seed: 7 test_iter: 1 test_interval: 3
"""
NET = """layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { scale: 0.00390625 } data_param { source: "INPUTS/train" backend: LMDB batch_size: 4 } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
  transform_param { scale: 0.00390625 } data_param { source: "INPUTS/test" backend: LMDB batch_size: 4 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 2 kernel_size: 3 stride: 2 weight_filler { type: "xavier" } } }
layer { name: "score" type: "InnerProduct" bottom: "conv" top: "score"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""


def images(project, inputs, uri):
    for split, count, seed in (("train", 12, 0), ("test", 4, 1)):
        make_image_folder(inputs / split, *pictures(count, (6, 6, 3), classes=2, seed=seed))
    (project / "own.py").write_text(OWN_MODEL)
    return f"{uri}/test", {
        "data": {"train": f"{uri}/train", "test": f"{uri}/test", "holdout": 2},
        "transform": {"mean": "pixel", "scale": 1 / 64, "crop": 5, "mirror": True},
        "model": {"builder": "own:build", "args": {"filters": 2}},
        "train": TRAIN | {"optimizer": {"name": "sgd", "args": {"momentum": 0.9}}},
        "snapshots": {"every_steps": 3},
        "gate": {"threshold": 100},
    }


def text(project, inputs, uri):
    comments = [f"{number},{line.upper()}" for number, line in enumerate(sentences(30, words=12))]
    make_text(inputs / "train.csv", ["id,body", *comments])
    make_text(inputs / "test.txt", sentences(4, words=12, seed=1))
    reading = {"vocab_size": 12, "text": {"lowercase": True}, "csv": {"column": "body"}}
    return f"{uri}/test.txt", {
        "data": {"train": f"{uri}/train.csv", "test": f"{uri}/test.txt", **reading},
        "model": {"builder": "word_lstm", "args": {"units": 4, "depth": 1}},
        "train": TRAIN | ADAM | {"sequence_length": 5, "clip_norm": 1.0},
    }


def table(project, inputs, uri, label="price"):
    files = {split: f"{uri}/{split}.parquet" for split in ("train", "test")}
    data = table_recipe(inputs, label)["data"] | files
    return files["test"], {"data": data, "model": MLP, "train": TRAIN | ADAM}


def caffe(project, inputs, uri):
    for split, count, seed in (("train", 24, 0), ("test", 8, 1)):
        make_lmdb(inputs / split, *pictures(count, seed=seed))
    (project / "solver.prototxt").write_text(SOLVER)
    (project / "net.prototxt").write_text(NET.replace("INPUTS", uri))
    return f"{uri}/test", None


def averaging(project, inputs, uri):
    make_lmdb(inputs / "test", *pictures(4, seed=1))
    return f"{uri}/test", {
        "data": {"train": "bundled://digits/test.mdb", "test": f"{uri}/test", "classes": 10},
        "transform": {"scale": 1 / 256},
        "model": MLP,
        "train": TRAIN | ADAM,
        "sync": {"mode": "average", "every": 3},
    }


def sweep(project, inputs, uri):
    source, recipe = table(project, inputs, uri, label="dear")
    return source, recipe | {"sweep": {"values": {"train.learning_rate": [0.001, 0.05]}}}


def record(case, folder):
    bucket = boto3.Session().resource("s3").create_bucket(Bucket=f"released-{case.__name__}")
    uri, project = f"s3://{bucket.name}", Path(tempfile.gettempdir()) / "released" / case.__name__

    def trainshed(*arguments):
        subprocess.run([sys.executable, "-m", "trainshed", *arguments, f"--store={uri}/store"], cwd=project, check=True)

    def read(key):
        return bucket.Object(key).get()["Body"].read()

    project.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as inputs:
        source, recipe = case(project, Path(inputs), f"{uri}/inputs")
        for file in Path(inputs).rglob("*.*"):
            bucket.put_object(Key=f"inputs/{file.relative_to(inputs)}", Body=file.read_bytes())
    recipe_file = "recipe.yaml" if recipe else "solver.prototxt"
    if recipe:
        (project / recipe_file).write_text(yaml.safe_dump({"name": case.__name__} | recipe, sort_keys=False))
    shutil.copytree(project, folder / "project")
    trainshed("run", recipe_file, "--run-id=first")
    # No folder of the recording machine is kept: Spark's log names many, and `model.folder` one.
    for key in (file.key for file in bucket.objects.all() if "/logs/spark-" not in file.key):
        (folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / "bucket" / key).write_bytes(read(key).replace(bytes(project), b"/project"))

    trainshed("predict", "first", source, "--workers=1", "--output=predicted")
    trainshed("run", recipe_file, "--run-id=first", f"--set=train.steps={RESUMED_STEPS}")
    answers = {
        "recipe": recipe_file,
        "predict_input": source,
        "predictions": [json.loads(line) for part in sorted(project.glob("predicted/part-*")) for line in part.open()],
        "resumed_steps": RESUMED_STEPS,
        "resumed_test": json.loads(read("store/runs/first/result.json"))["test"],
    }
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")
    shutil.rmtree(project)


def record_airflow(folder):
    """The DAG files that users copy, and a trigger as Airflow's database holds it."""
    from trainshed.orchestration.waiting import EmrWait

    shutil.copytree("dags", folder / "dags", ignore=shutil.ignore_patterns("__pycache__"))
    run = {"run_uri": "s3://bucket/runs/first", "attempt": 1, "planned": "2026-12-01T00:00:00Z", "emr": {}}
    watch = {"cluster_id": "j-1", "step_id": "s-1", "ready_by": 1, "deadline": 2, "overdue": "Too slow."}
    (folder / "trigger.json").write_text(json.dumps(EmrWait(run, watch).serialize()) + "\n")


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    cases = (images, text, table, caffe, averaging, sweep)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(record, cases, [Path(sys.argv[1]).absolute() / case.__name__ for case in cases]))
    record_airflow(Path(sys.argv[1]))
