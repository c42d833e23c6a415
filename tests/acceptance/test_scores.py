"""The quality figures in docs/benchmarks.md, on the public data sets. `make acceptance` runs these; CI does not."""

import csv
import json
import re
import sys
from collections import Counter

import pytest
import yaml

from benchmarks.inputs import zipf_text
from tests.support.commands import Command, trainshed
from tests.support.data import SHARED, make_text, needs_shared, unigram_perplexity
from trainshed.bundled import bundled_path
from trainshed.data.corpus.tokenizer import sentences_in
from trainshed.rehearsal.hadoop import mini_cluster
from trainshed.store import Location

pytestmark = [pytest.mark.acceptance, needs_shared, pytest.mark.timeout(3 * 3600)]

MNIST = {"train": SHARED / "mnist/train-images-idx3-ubyte.gz", "test": SHARED / "mnist/t10k-images-idx3-ubyte.gz"}
CIFAR = {split: SHARED / f"cifar10/{split}-jpeg.tar.gz" for split in ("train", "test")}
PTB = {split: SHARED / f"ptb/ptb.{split[:5]}.txt" for split in ("train", "validation", "test")}
CAFFE_ON_SPARK = SHARED / "prototxt/caffeonspark/data"


def run_to_the_end(*arguments, **options):
    with Command(*arguments, "--run-id=one", **options) as command:
        assert command.process.wait() == 0, command.output


def scores_of(recipe, sources, folder, *flags):
    data = [f"--set=data.{split}={path}" for split, path in sources.items()]
    run_to_the_end("run", recipe, *data, *flags, cwd=folder)
    result = json.loads((folder / "trainshed-store/runs/one/result.json").read_text())
    print(recipe, result)
    return result["test"]


@pytest.mark.parametrize("form", ["idx", "lmdb"])
def test_mnist(tmp_path, form):
    sources = MNIST
    if form == "lmdb":
        sources = {split: tmp_path / split for split in MNIST}
        for split, images in MNIST.items():
            trainshed("convert", images, sources[split], "--no-shuffle")
    scores = scores_of("mnist", sources, tmp_path)
    assert scores["samples"] == 10_000
    assert scores["accuracy"] >= 0.989


def test_cifar10_starts_to_learn(tmp_path):
    assert scores_of("cifar10", CIFAR, tmp_path, "--set=train.steps=300")["accuracy"] > 0.3


def test_ptb(tmp_path):
    assert scores_of("ptb", PTB, tmp_path)["perplexity"] <= 118


@pytest.mark.parametrize(
    ("solver", "net", "data", "floor"),
    [
        ("lenet_memory_solver", "lenet_memory_train_test", MNIST, 0.985),
        ("cifar10_quick_solver", "cifar10_quick_train_test", CIFAR, 0.67),
    ],
    ids=["lenet", "cifar10_quick"],
)
def test_caffe_on_sparks_own_files_on_yarn_and_hdfs(tmp_path, monkeypatch, solver, net, data, floor):
    with mini_cluster(tmp_path / "hadoop") as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "ours.yaml").write_text(yaml.safe_dump({"extends": "yarn", "spark": cluster.spark_settings}))
        text = (CAFFE_ON_SPARK / f"{net}.prototxt").read_text()
        redirections = ["--source=mean.binaryproto=hdfs:///train/mean.binaryproto"] if "mean_file" in text else []
        for split, written in zip(data, re.findall(r'source: "(.*)"', text), strict=True):
            trainshed("convert", data[split], f"hdfs:///{split}", *(["--no-shuffle"] if data is MNIST else []))
            redirections.append(f"--source={written}=hdfs:///{split}")
        flags = "-train -features accuracy,loss -label label -clusterSize 2 -devices 1 -connection ethernet"
        places = "-model hdfs:///out/net.model -output hdfs:///features --store hdfs:///store --target ours.yaml"
        conf = ["-conf", CAFFE_ON_SPARK / f"{solver}.prototxt"]
        run_to_the_end("caffe", *conf, *flags.split(), *places.split(), *redirections, cwd=tmp_path)

        parts = [
            file for file in Location("hdfs:///features").walk() if file.uri.endswith(".json") and "part-" in file.uri
        ]
        rows = [json.loads(line) for part in parts for line in Location(part.uri).read().splitlines()]
        accuracy = sum(row["accuracy"][0] for row in rows) / len(rows)
        print(solver, accuracy, rows[7], Location("hdfs:///out").children())
        assert len({row["SampleID"] for row in rows}) == len(rows) == 10_000
        assert len(Location("hdfs:///out").children()) == 3
        assert accuracy >= floor


def lines_of(split):
    return PTB[split].read_text().splitlines()


def result_in(folder):
    result = json.loads((folder / "trainshed-store/runs/one/result.json").read_text())
    print({key: result[key] for key in ("steps", "test", "samples_per_second", "seconds")}, result["time"]["payload"])
    return result


@pytest.mark.parametrize("launcher", [[], ["mpirun", "-n", "2"]], ids=["alone", "mpirun"])
def test_baidus_command_on_ptb(tmp_path, launcher):
    counts = Counter(PTB["train"].read_text().split())
    make_text(tmp_path / "vocab.txt", (f"{word} {count}" for word, count in counts.most_common()))
    flags = ["--train-data", PTB["train"], "--validation-data", PTB["validation"], "--vocab", "vocab.txt"]
    flags += ["--vocab-size=10002", "--batch-size=16", "--max-iterations=700", "--max-word-length=16"]
    flags += ["--convolution-sizes=16,32,48", "--feedforward-sizes=64", "--recurrent-sizes=64"]
    run_to_the_end("allreduce", *flags, cwd=tmp_path, program=[*launcher, sys.executable, "-m", "trainshed"])
    print("unigram", unigram := unigram_perplexity(lines_of("train"), lines_of("validation")))
    assert result_in(tmp_path)["validation"]["perplexity"] < unigram


def test_a_vocabulary_of_800_000_words_trains_with_sampled_softmax(tmp_path):
    # Words drawn at random hold nothing to learn but their counts, so each line gets a refrain.
    drawn = zipf_text(tmp_path / "drawn.txt", 10**8, 1_000_000).read_text().splitlines()
    lines = [f"{line} and so say all of us" for line in drawn]
    make_text(tmp_path / "train.txt", lines[20:]), make_text(tmp_path / "test.txt", lines[:20])
    sizes = {"max_word_length": 12, "convolution_sizes": [8, 16], "feedforward_sizes": [16], "recurrent_sizes": [16]}
    keys = {"data.train": "train.txt", "data.test": "test.txt", "data.holdout": None, "data.vocab_size": 800_000}
    keys |= {"model.args": sizes, "train.sampled_softmax": 512, "train.batch_size": 16, "train.steps": 200}
    keys |= {"train.learning_rate": 0.01}
    run_to_the_end("run", "billion-word", *(f"--set={key}={json.dumps(keys[key])}" for key in keys), cwd=tmp_path)
    result = result_in(tmp_path)
    assert len((tmp_path / "trainshed-store/runs/one/model/vocab.txt").read_text().split()) == 800_000
    print("unigram", unigram := unigram_perplexity(lines[20:], lines[:20]))
    assert result["test"]["perplexity"] < unigram
    assert result["time"]["workers"][0]["bytes_sent"] < result["time"]["payload"]["weights"]


def test_reddit_rnn_on_ptb_as_a_csv(tmp_path):
    train = lines_of("train")
    with (tmp_path / "comments.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["body"], *(["\n".join(train[n : n + 3])] for n in range(0, len(train), 3))])
    keys = ["data.train=comments.csv", f"data.test={PTB['test']}", "data.vocab_size=10100", "train.steps=1500"]
    run_to_the_end("run", "reddit-rnn", *(f"--set={key}" for key in keys), cwd=tmp_path)

    def split(lines):
        return [" ".join(words) for line in lines for words in sentences_in(line.lower())]

    print("unigram", unigram := unigram_perplexity(split(train), split(lines_of("test"))))
    assert result_in(tmp_path)["test"]["perplexity"] < unigram


def test_the_transformer_example(tmp_path):
    run_to_the_end("run", bundled_path("examples") / "transformer/recipe.yaml", cwd=tmp_path)
    assert 20 < result_in(tmp_path)["test"]["perplexity"] < 200
