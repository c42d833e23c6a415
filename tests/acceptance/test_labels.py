"""The examples of tags, masks, items and text on public data, on two workers, beside outside truths."""

import json
import subprocess

import pandas as pd
import pytest

import trainshed
from benchmarks.training import PEERS, environment
from tests.acceptance.test_pretrained import result_of
from tests.support.commands import scored_ids
from tests.support.data import SHARED, needs_shared
from trainshed.bundled import bundled_path

pytestmark = [pytest.mark.acceptance, needs_shared, pytest.mark.timeout(3 * 3600)]

_SEQEVAL = "import json, sys, seqeval.metrics as m; print(m.f1_score(*json.load(sys.stdin)))"


def scores_of(example, data, folder, run_id, settings=None):
    files = {f"data.{file.stem}": str(file) for file in (SHARED / data).glob("t*.*")}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in (files | (settings or {})).items()]
    return result_of(bundled_path("examples") / example / "recipe.yaml", folder, run_id, *flags)["test"]


def model_of(folder, run_id):
    return folder / "trainshed-store/runs" / run_id / "model"


def outside(*arguments, given=None):
    line = [environment("transformers") / "python", *map(str, arguments)]
    return json.loads(subprocess.run(line, input=given, capture_output=True, text=True, check=True).stdout)


def by_transformers(model, rows, steps=0, texts=0):
    return outside(PEERS / "peft_lora.py", model, SHARED / "e2e", rows, steps, texts)


def test_recommending_artists(tmp_path):
    assert scores_of("recommendation", "lastfm", tmp_path, "one")["recall@10"] >= 0.18


@pytest.mark.parametrize(("encoder", "least"), [(None, 0.88), ("hf://sentence-transformers/all-MiniLM-L6-v2", 0.93)])
def test_tagging_commands(tmp_path, encoder, least):
    tuned = {"data.inputs": {"words": {"type": "text", "encoder": encoder, "learning_rate": 3e-4}}, "train.epochs": 2}
    found = scores_of("tagging", "snips", tmp_path, "one", tuned if encoder else {})["span_f1"]
    test = pd.read_json(SHARED / "snips/test.jsonl", lines=True)
    scored = scored_ids(json.loads((model_of(tmp_path, "one").parent / "result.json").read_text()), "test")
    test = test.iloc[[int(name.rpartition(":")[2]) for name in scored]]
    tags = [test["tags"].tolist(), trainshed.load(model_of(tmp_path, "one")).predict(test)["prediction"].tolist()]
    assert found == pytest.approx(outside("-c", _SEQEVAL, given=json.dumps(tags)))
    assert found >= least


def test_segmenting_membranes(tmp_path):
    plain = scores_of("segmentation", "membrane", tmp_path, "plain", {"data.inputs": None})["mean_iou"]
    assert scores_of("segmentation", "membrane", tmp_path, "augmented")["mean_iou"] >= plain >= 0.75


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_generators_loss_before_training(tmp_path, name):
    pd.read_csv(SHARED / "e2e/test.csv")[:8].to_csv(tmp_path / "few.csv", index=False)
    label = {"type": "text", "from": f"hf://{name}", "tune": "lora", "max_length": 96}
    settings = {"train.steps": 0, "data.test": str(tmp_path / "few.csv"), "data.label": {"ref": label}}
    found = scores_of("text-generation", "e2e", tmp_path, "one", settings)["loss"]
    assert found == pytest.approx(by_transformers(name, 8)["loss"], abs=1e-3)


def test_describing_restaurants(tmp_path):
    found, model = scores_of("text-generation", "e2e", tmp_path, "one")["loss"], model_of(tmp_path, "one")
    assert found <= 1.05 * by_transformers("distilbert/distilgpt2", 315, 300)["loss"]
    messages = pd.read_csv(SHARED / "e2e/test.csv")[["mr"]].drop_duplicates()[:8]
    texts = by_transformers(model / "huggingface", 4, texts=8)["texts"]
    assert trainshed.load(model).predict(messages)["prediction"].tolist() == texts
