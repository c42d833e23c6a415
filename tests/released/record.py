"""Records tiny stores with the installed trainshed: `python -m tests.released.record FOLDER [CASE...]`.

Run it in a checkout of the release. Each case becomes a folder with the user's files, the bucket as the run left it,
and what that release answered when it was asked to predict and to resume. A run records its addresses, so they must be
the same on every machine: the stores lie on a moto server, and the user's files in /project, which must be writable.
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
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from moto.server import ThreadedMotoServer

import tests.conftest  # noqa: F401 - sets the dummy credentials
from tests.support.data import make_image_folder, make_lmdb, make_text, pictures, sentences
from tests.support.photographs import class_folders, mixed_sizes
from tests.support.pretrained import WORDS, text_model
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
COS_NET = """layer { name: "data" type: "CoSData" top: "data" top: "label" cos_data_param {
  source: "INPUTS/rows.parquet" batch_size: 4
  top { name: "data" type: RAW_IMAGE channels: 1 height: 8 width: 8 transform_param { scale: 0.00390625 } }
  top { name: "label" type: INT sample_num_axes: 0 } } }
""" + NET[NET.index('layer { name: "conv"') :]
SMALL_PIECES = """import os

import keras

if "RECORDING" in os.environ:
    import trainshed.training.checkpoint.pieces

    trainshed.training.checkpoint.pieces.PIECE_BYTES = 1024


def build(spec):
    return keras.Sequential([keras.Input(spec.input.shape), keras.layers.Flatten(), keras.layers.Dense(4)])
"""
SCRIPT = """import json
import os
import sys
from pathlib import Path

from trainshed import prepared_dataset

saved, model = Path(os.environ["TRAINSHED_CHECKPOINT_DIR"], "state.json"), Path(os.environ["TRAINSHED_MODEL_DIR"])
step, total = json.loads(saved.read_text()) if saved.exists() else (0, 0.0)
print(f"Training from step {step} to {sys.argv[2]}")
for batch in prepared_dataset("train", 8, first_step=step).take(int(sys.argv[2]) - step):
    step, total = step + 1, total + float(batch["x"].numpy().sum() + batch["price"].numpy().sum())
saved.write_text(json.dumps([step, total]))
(model / "total.txt").write_text(str(total))
(model / "metrics.json").write_text(json.dumps({"total": total}))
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


def columns(project, inputs, uri):
    """A CSV file as a German spreadsheet saves it, with a column of most types and three labels."""
    chance = np.random.default_rng(0)
    for split, count in (("train", 80), ("test", 12)):
        lines = ["id;price;rooms;day;member;engine;country;code;note;tags;point;dear;rent;kinds"]
        for n in range(count):
            price, day = chance.integers(1000, 900_000) / 100, chance.integers(1, (29, 13, 100))
            cells = [f"{split}{n}", f"{price:,.2f}".translate(str.maketrans(",.", ".,")), "" if n % 7 == 3 else n % 5]
            cells += ["{}/{}/{:02d}".format(*day), n % 3 == 0, chance.choice(["2.0", "V6", " EV "])]
            cells += [chance.choice(["NA", "New\u00a0York", "CH", ""]), chance.choice(["NA", "7.0", "True", "x"])]
            cells += [" ".join(chance.choice(WORDS[:6], 4)), "|".join(chance.choice(list("abc"), 2)), f"[{n % 4}, 2.5]"]
            lines.append(";".join(map(str, [*cells, int(price > 4000), round(price), "a|b" if n % 2 else "b"])))
        make_text(inputs / f"{split}.csv", lines)
    types = {"code": {"type": "id", "buckets": 7}, "note": "text", "tags": "sequence"}
    types |= dict.fromkeys(["price", "rooms", "day", "member", "engine", "country", "point"], "auto")
    data = {"inputs": types, "label": {"dear": "auto", "rent": "number", "kinds": "classes"}, "holdout": 0.2}
    return f"{uri}/test.csv", {
        "data": {"train": f"{uri}/train.csv", "test": f"{uri}/test.csv", **data},
        "model": {"args": {"units": [4]}},
        "train": TRAIN,
    }


def photographs(project, inputs, uri):
    class_folders(inputs / "train", mixed_sizes(12))
    class_folders(inputs / "test", mixed_sizes(16)[12:])
    image = {"type": "image", "size": 8, "augment": ["resized_crop", "flip"]}
    return f"{uri}/test", {
        "data": {"train": f"{uri}/train", "test": f"{uri}/test", "holdout": 0.25, "inputs": {"image": image}},
        "model": {"args": {"units": [4]}},
        "train": TRAIN,
    }


def encoder(project, inputs, uri):
    """Parquet holds the ids padded, as Hive's CHAR columns do."""
    text_model(inputs / "tiny")
    chance = np.random.default_rng(0)
    for split, count in (("train", 24), ("test", 6)):
        texts = [" ".join(chance.choice(WORDS[:6], 4)) for _ in range(count)]
        shops = chance.choice(["a  ", "7.0", "True", "NA"], count)
        table = {"review": texts, "shop": shops, "liked": ["good" in text for text in texts]}
        pq.write_table(pa.table(table), inputs / f"{split}.parquet")
    types = {"review": {"type": "text", "encoder": f"{uri}/tiny"}, "shop": {"type": "id", "buckets": 11}}
    return f"{uri}/test.parquet", {
        "data": {"train": f"{uri}/train.parquet", "test": f"{uri}/test.parquet", "label": "liked", "inputs": types},
        "model": {"args": {"units": [4]}},
        "train": TRAIN,
    }


def script(project, inputs, uri):
    (project / "train.py").write_text(SCRIPT)
    table_recipe(inputs)
    data = {"train": f"{uri}/train.parquet", "label": "price", "exclude": ["dear"]}
    return None, {"data": data, "train": {"script": "train.py", "args": {"steps": STEPS}}}


def promoted(project, inputs, uri):
    """The gate declines it, and `promote` makes it the latest."""
    source, recipe = table(project, inputs, uri)
    return source, recipe | {"data": recipe["data"] | {"holdout": 0.2}, "gate": {"threshold": 0}}


def pieces(project, inputs, uri):
    for split, count, seed in (("train", 24, 0), ("test", 4, 1)):
        make_lmdb(inputs / split, *pictures(count, (9, 7, 3), seed=seed))
    (project / "own.py").write_text(SMALL_PIECES)
    return f"{uri}/test", {
        "data": {"train": f"{uri}/train", "test": f"{uri}/test"},
        "transform": {"resize": 6, "scale": 1 / 256},
        "model": {"builder": "own:build"},
        "train": TRAIN | ADAM,
    }


def cosdata(project, inputs, uri):
    pixels, labels = pictures(16)
    pq.write_table(pa.table({"data": [each.tobytes() for each in pixels], "label": labels}), inputs / "rows.parquet")
    (project / "solver.prototxt").write_text(SOLVER)
    (project / "net.prototxt").write_text(COS_NET.replace("INPUTS", uri))
    return f"{uri}/rows.parquet", None


CASES = (images, text, table, caffe, averaging, sweep, columns, photographs, encoder, script, promoted, pieces, cosdata)


def record(case, folder):
    bucket = boto3.Session().resource("s3").create_bucket(Bucket=f"released-{case.__name__}")
    uri, project = f"s3://{bucket.name}", Path("/project") / case.__name__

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
    if case is promoted:
        trainshed("promote", "first")
    # Spark's log names many folders of the recording machine.
    for key in (file.key for file in bucket.objects.all() if "/logs/spark-" not in file.key):
        (folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / "bucket" / key).write_bytes(read(key))

    if source:
        trainshed("predict", "first", source, "--workers=1", "--output=predicted")
    steps = "train.steps" if source else "train.args.steps"
    trainshed("run", recipe_file, "--run-id=first", f"--set={steps}={RESUMED_STEPS}")
    answers = {
        "recipe": recipe_file,
        "predict_input": source,
        "predictions": [json.loads(line) for part in sorted(project.glob("predicted/part-*")) for line in part.open()],
        "resumed_steps": RESUMED_STEPS,
        "resumed_test": json.loads(read("store/runs/first/result.json"))["test"],
    }
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")
    shutil.rmtree(project)


def share_wheels(folder):
    """Every model holds the same wheel, so one copy is kept."""
    for wheel in [file for file in folder.glob("*/**/*.whl") if not file.is_symlink()]:
        wheel.replace(folder / wheel.name)
        wheel.symlink_to(os.path.relpath(folder / wheel.name, wheel.parent))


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
    os.environ["RECORDING"] = "1"
    cases = [case for case in CASES if case.__name__ in sys.argv[2:] or not sys.argv[2:]]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(record, cases, [Path(sys.argv[1]).absolute() / case.__name__ for case in cases]))
    share_wheels(Path(sys.argv[1]))
    record_airflow(Path(sys.argv[1]))
