"""Pretrained encoders from the hub, fine-tuned on public data on two workers, with no code of the user's."""

import json
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.commands import Command
from tests.support.data import SHARED, needs_shared
from trainshed.bundled import bundled_path

pytestmark = [pytest.mark.acceptance, needs_shared, pytest.mark.timeout(3 * 3600)]


def result_of(recipe, folder, run_id, *flags):
    with Command("run", recipe, f"--run-id={run_id}", "--workers=2", *flags, cwd=folder) as command:
        assert command.process.wait() == 0, command.output
    result = json.loads((folder / "trainshed-store/runs" / run_id / "result.json").read_text())
    print(run_id, {key: result[key] for key in ("steps", "workers", "test", "seconds")})
    return result


def test_minilm_on_banking77(tmp_path):
    data = [f"--set=data.{split}={SHARED}/banking77/{split}.csv" for split in ("train", "test")]
    scores = result_of(bundled_path("examples") / "fine-tuning/recipe.yaml", tmp_path, "minilm", *data)["test"]
    assert scores["samples"] == 3080
    assert scores["accuracy"] > 0.9


def first_of_each_class(split, count, folder):
    taken = Counter()
    with tarfile.open(SHARED / f"cifar10/{split}-jpeg.tar.gz") as archive:
        for member in (member for member in archive if member.name.endswith(".jpg")):
            label, name = Path(member.name).parts[-2:]
            taken[label] += 1
            if taken[label] <= count:
                (folder / label).mkdir(parents=True, exist_ok=True)
                (folder / label / name).write_bytes(archive.extractfile(member).read())
    assert len(list(folder.glob("*/*.jpg"))) == 10 * count
    return str(folder)


def test_resnet18_on_2000_images_of_cifar10_against_random_weights(tmp_path):
    image = {"type": "image", "encoder": "hf://timm/resnet18.a1_in1k", "size": 64, "learning_rate": 0.0002}
    data = {split: first_of_each_class(split, 200, tmp_path / split) for split in ("train", "test")}
    train = {"steps": 120, "batch_size": 50, "lr_schedule": {"kind": "cosine", "warmup": 10, "horizon": 120}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"data": data | {"inputs": {"image": image}}, "train": train}))
    tuned = result_of("recipe.yaml", tmp_path, "tuned")
    # Random weights need the higher rate.
    flags = ["--set=data.inputs.image.pretrained=false", "--set=data.inputs.image.learning_rate=0.001"]
    fresh = result_of("recipe.yaml", tmp_path, "fresh", *flags)
    assert fresh["data"]["reused"]
    # A baseline that had learnt nothing would prove nothing.
    assert fresh["test"]["accuracy"] > 0.25
    assert tuned["test"]["accuracy"] >= fresh["test"]["accuracy"] + 0.15
