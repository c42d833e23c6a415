"""Baidu's command line, and the RNN prototype's recipe."""

import csv
import json
import shutil
import sys

import pytest

from tests.support.commands import trainshed
from tests.support.data import make_text, sentences, unigram_perplexity

pytestmark = pytest.mark.extended

SMALL = "--embedding-size 6 --convolution-sizes 8,16,16 --feedforward-sizes 16 --recurrent-sizes 16 --max-word-length 8"


def result_of(folder, run_id):
    return json.loads((folder / "trainshed-store/runs" / run_id / "result.json").read_text())


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_the_baidu_command_learns_the_same_by_itself_and_under_mpirun(tmp_path):
    train, valid = sentences(400), sentences(50, seed=1)
    make_text(tmp_path / "train.txt", train), make_text(tmp_path / "valid.txt", valid)
    make_text(tmp_path / "vocab.txt", ["<unk> 9", *(f"w{n} {99 - n}" for n in range(30))])
    flags = f"--train-data train.txt --validation-data valid.txt --vocab vocab.txt --vocab-size 33 {SMALL}".split()
    flags += ["--batch-size=4", "--sequence-length=6", "--max-iterations=150", "--set=train.learning_rate=0.02"]
    mpirun = ["mpirun", "-n", "2", sys.executable, "-m", "trainshed"]
    trainshed("allreduce", *flags, "--run-id=mpi", program=mpirun, cwd=tmp_path)
    trainshed("allreduce", *flags, "--run-id=alone", cwd=tmp_path)

    under_mpi, run = result_of(tmp_path, "mpi"), tmp_path / "trainshed-store/runs/mpi"
    assert (under_mpi["workers"], under_mpi["weights_sha256"]) == (2, result_of(tmp_path, "alone")["weights_sha256"])
    assert under_mpi["validation"]["perplexity"] < unigram_perplexity(train, valid) / 2
    assert "batch_size: 8" in (run / "run.yaml").read_text()
    assert (run / "model/vocab.txt").read_text().split()[:5] == ["<UNK>", "<S>", "</S>", "<unk>", "w0"]
    assert "Training from step" not in "".join(log.read_text() for log in run.glob("logs/spark-*"))
    refused = trainshed("allreduce", *flags, "--vocab=absent.txt", program=mpirun, cwd=tmp_path, status=2)
    assert refused.output.count("absent.txt does not exist") == 1


@pytest.mark.acceptance
def test_reddit_rnn_learns_from_a_csv_and_generates_the_same_for_a_seed(tmp_path):
    train, test = sentences(600), sentences(40, seed=1)
    with (tmp_path / "comments.csv").open("w", newline="") as file:
        comments = ("\n".join(train[n : n + 3]).upper() for n in range(0, len(train), 3))
        csv.writer(file).writerows([("id", "body"), *enumerate(comments)])
    data = ["--set=data.train=comments.csv", f"--set=data.test={make_text(tmp_path / 'test.txt', test)}"]
    trainshed("run", "reddit-rnn", *data, "--set=train.steps=100", "--run-id=rnn", cwd=tmp_path)
    result = result_of(tmp_path, "rnn")
    assert result["test"]["perplexity"] < unigram_perplexity(train, test) / 2
    assert 'id="sampled"' in (tmp_path / "trainshed-store/runs/rnn/report.html").read_text()

    first, again, other = (
        trainshed("generate", "rnn", "--prompt=W3 w4", "--temperature=0.9", f"--seed={seed}", cwd=tmp_path).output
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert [line.split()[:2] for line in first.splitlines()] == [["w3", "w4"]] * 5

    trainshed("predict", "rnn", "test.txt", "--output=scores", cwd=tmp_path)
    rows = [json.loads(line) for part in sorted(tmp_path.glob("scores/part-*")) for line in part.open()]
    assert [(row["SampleID"], row["tokens"]) for row in rows] == [
        (str(n), len(s.split()) + 1) for n, s in enumerate(test)
    ]
    loss = -sum(row["log_probability"] for row in rows) / result["test"]["samples"]
    assert loss == pytest.approx(result["test"]["loss"], rel=0.15)
