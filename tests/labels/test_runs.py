"""Each kind of label from its files to its served forms, beside scores that are worked out from the predictions."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import jaccard_score

import trainshed
from tests.support.commands import Project, in_process
from tests.support.commands import trainshed as trainshed_command
from tests.support.generators import Reference
from tests.support.labelled import item_recipe, mask_recipe, tagged_rows, tags_recipe, text_recipe, write_lines
from tests.support.pretrained import text_model

pytestmark = pytest.mark.usefixtures("spark")


def trained(folder, recipe, learns=True):
    """Returns the project, its run's result, and the model."""
    project = Project(folder, **recipe)
    project.run("one")
    result = project.result("one")
    assert ("It beats the baseline" in result["promotion"]["reason"]) == learns
    assert '<table id="examples">' in (project.folder("one") / "report.html").read().decode()
    return project, result, trainshed.load(project.folder("one").local_path / "model")


def predicted(project, file):
    output = file.parent / "predicted"
    in_process("predict", "one", file, "--store", project.store, "--output", output, "--format=parquet", "--workers=1")
    return pd.concat(map(pd.read_parquet, sorted(output.glob("*.parquet"))), ignore_index=True)


def spans(tags):
    return {(found.start(), found.end(), found[0][0]) for found in re.finditer("Gg*|Bb*", letters(tags))}


def letters(tags):
    return "".join("O" if tag == "O" else tag[2].upper() if tag[0] == "B" else tag[2] for tag in tags)


def unseen(rows, folder):
    known = [json.loads(line)["words"] for line in (folder / "train.jsonl").read_text().splitlines()]
    return [row for row in rows if row["words"] not in known]


@pytest.mark.parametrize("pretrained", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_tags(tmp_path, pretrained):
    recipe = tags_recipe(tmp_path)
    if pretrained:
        encoder = {"type": "text", "encoder": text_model(tmp_path / "bert"), "learning_rate": 0.02}
        recipe["data"]["inputs"] = {"words": encoder}
    rows = unseen(tagged_rows(300, 1), tmp_path)
    write_lines(tmp_path / "test.jsonl", rows)
    project, result, model = trained(tmp_path, recipe)
    found = model.predict(rows)
    assert found["words"].tolist() == [row["words"] for row in rows]
    pairs = [(row["tags"], tags) for row, tags in zip(rows, found["prediction"], strict=True)]
    assert not any(re.search("(^|O|B|b)g|(^|O|G|g)b", letters(tags)) for _, tags in pairs)
    right, all_spans = np.sum([(len(spans(a) & spans(b)), len(spans(a)) + len(spans(b))) for a, b in pairs], axis=0)
    assert result["test"]["span_f1"] == pytest.approx(2 * right / all_spans)
    assert result["test"]["span_f1"] > 0.6
    assert result["test"]["accuracy"] == pytest.approx(np.concatenate([np.equal(*pair) for pair in pairs]).mean())
    assert list(map(list, predicted(project, tmp_path / "test.jsonl")["prediction"])) == found["prediction"].tolist()
    alone = model.predict([{"words": " ".join(rows[0]["words"])}])
    assert alone["confidence"][0] == pytest.approx(found["confidence"][0], abs=1e-5)
    with pytest.raises(trainshed.errors.InputError, match=r"row 0: the column 'words' has \d+ tokens, and the model"):
        model.predict([{"words": ["good"] * 100}])


def test_masks(tmp_path):
    project, result, model = trained(tmp_path, mask_recipe(tmp_path, augment=["flip"]))
    table = pd.read_csv(tmp_path / "test.csv").map(lambda name: str(tmp_path / name))
    files = model.predict(table)["prediction"].tolist()
    found, truth = (np.ravel([Image.open(e) for e in some]) for some in (map(io.BytesIO, files), table["region"]))
    assert result["test"]["mean_iou"] == pytest.approx(jaccard_score(truth, found, average="macro"))
    assert result["test"]["mean_iou"] > 0.8
    assert predicted(project, tmp_path / "test.csv")["prediction"].tolist() == files
    Image.open(table["photo"][0]).resize((50, 31)).save(tmp_path / "other.png")
    assert Image.open(io.BytesIO(model.predict([{"photo": tmp_path / "other.png"}])["prediction"][0])).size == (50, 31)


def test_items(tmp_path):
    project, result, model = trained(tmp_path, item_recipe(tmp_path))
    train, test = (pd.read_csv(tmp_path / f"{split}.csv") for split in ("train", "test"))
    held_out = [int(name.rpartition(":")[2]) for name in project.scored_ids("one", "validation")]
    had, found = train.drop(held_out).groupby("user")["song"].agg(set), model.predict(test)
    assert not any(had[user] & set(songs) for user, songs in zip(test["user"], found["prediction"], strict=True))
    places = np.array(
        [[*songs, song].index(song) for song, songs in zip(test["song"], found["prediction"], strict=True)]
    )
    assert result["test"]["recall@10"] == pytest.approx(np.mean(places < 10))
    assert result["test"]["ndcg@10"] == pytest.approx(np.mean((places < 10) / np.log2(places + 2)), abs=1e-6)
    assert result["test"]["recall@10"] > 0.4
    assert list(map(list, predicted(project, tmp_path / "test.csv")["prediction"])) == found["prediction"].tolist()
    popular = train["song"].value_counts()
    assert popular[model.predict([{"user": "new"}])["prediction"][0]].mean() > 1.3 * popular.mean()

    folder = project.folder("one").local_path / "model"
    saved, vectors = tf.saved_model.load(folder / "saved_model"), pd.read_parquet(folder / "items.parquet")
    raw = saved.raw({"user": tf.constant([str(test["user"][0])])})
    assert [each.decode() for each in raw["prediction"].numpy()[0]] == found["prediction"][0]
    index = 2 + json.loads((folder / "input0.json").read_text()).index(str(test["user"][0]))
    cosines = pd.Series(np.stack(vectors["vector"]) @ saved.serve({"user": [index]}).numpy()[0], vectors["item"])
    np.testing.assert_allclose(cosines.drop(list(had[test["user"][0]])).nlargest(10), found["scores"][0], atol=1e-5)


@pytest.mark.parametrize(
    ("family", "tune"),
    [
        ("tied-llama", "full"),
        pytest.param("gpt2", "lora", marks=pytest.mark.extended),
        pytest.param("llama", "lora", marks=pytest.mark.extended),
    ],
)
def test_text(tmp_path, family, tune):
    project, result, model = trained(tmp_path, recipe := text_recipe(tmp_path, family, tune=tune), tune == "full")
    test, tuned = pd.read_csv(tmp_path / "test.csv"), Reference(project.folder("one").local_path / "model/huggingface")
    assert result["test"]["loss"] == pytest.approx(tuned.loss(test.values), abs=1e-4)
    assert result["test"]["loss"] < 0.9 * Reference(recipe["data"]["label"]["answer"]["from"]).loss(test.values)
    found, (texts, totals) = model.predict(test[["message"]]), zip(*map(tuned.greedy, test["message"]), strict=True)
    assert found["prediction"].tolist() == list(texts)
    np.testing.assert_allclose(found["log_probability"], totals, atol=1e-3)
    assert 0 < result["test"]["rouge_l"] <= 1
    assert predicted(project, tmp_path / "test.csv")["prediction"].tolist() == list(texts)
    if family == "gpt2":
        asked = ["--prompt", test["message"][0], "--count=2", "--temperature=0", "--store", project.store]
        assert trainshed_command("generate", "one", *asked).output.splitlines()[-2:] == [texts[0]] * 2
