"""Tiny tables for the labels `tags`, `mask`, `item` and `text`. Each function returns a recipe."""

import json

import numpy as np
import pandas as pd
from PIL import Image

from tests.support.generators import generator


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def tagged_rows(count, seed):
    """`good` or `bad` starts a span, which `film` and `worlds` continue. One tag in twenty is wrong."""
    chance, rows = np.random.default_rng(seed), []
    for _ in range(count):
        words, tags = chance.choice(["good", "bad", "the", "film", "was", "worlds"], chance.integers(1, 6)).tolist(), []
        for word in words:
            goes_on = word in ("film", "worlds") and tags and tags[-1] != "O"
            tag = f"B-{word}" if word in ("good", "bad") else f"I-{tags[-1][2:]}" if goes_on else "O"
            tags.append("O" if chance.random() < 0.05 else tag)
        rows.append({"words": words, "tags": tags})
    return rows


def tags_recipe(folder):
    files = {
        name: write_lines(folder / f"{name}.jsonl", tagged_rows(300, n)) for n, name in enumerate(("train", "test"))
    }
    data = files | {"label": {"tags": {"type": "tags", "of": "words"}}}
    return {"name": "tags", "data": data, "model": {"args": {"units": 16}}, "train": {"steps": 60}}


def mask_recipe(folder, size=(18, 14), **image):
    """Each image has a bright rectangle, which its mask gives the value 255."""
    chance = np.random.default_rng(0)
    for split, count in (("train", 40), ("test", 30)):
        for number in range(count):
            mask, (top, left) = np.zeros(size, np.uint8), chance.integers(0, min(size) // 2, 2)
            mask[top : top + size[0] // 2, left : left + size[1] // 2] = 255
            Image.fromarray(mask).save(folder / f"{split}{number}-mask.png")
            Image.fromarray(mask // 2 + chance.integers(0, 100, size, np.uint8)).save(folder / f"{split}{number}.png")
        lines = [f"{split}{number}.png,{split}{number}-mask.png\n" for number in range(count)]
        (folder / f"{split}.csv").write_text("photo,region\n" + "".join(lines))
    data = {
        "train": folder / "train.csv",
        "test": folder / "test.csv",
        "label": {"region": {"type": "mask", "of": "photo"}},
    }
    data |= {"inputs": {"photo": {"type": "image"} | image}} if image else {}
    train = {"steps": 60, "batch_size": 8, "learning_rate": 0.02}
    return {"name": "mask", "data": data, "model": {"args": {"units": [4, 4, 4]}}, "train": train}


def item_recipe(folder):
    """Each user likes the songs of one of four styles, the first ones most."""
    chance = np.random.default_rng(0)
    users = chance.integers(0, 60, 1500)
    songs = users % 4 * 100 + chance.geometric(0.08, len(users)).clip(max=99)
    table = pd.DataFrame({"user": users, "song": [f"s{each}" for each in songs]}).drop_duplicates()
    table[200:].to_csv(folder / "train.csv", index=False)
    table[:200].to_csv(folder / "test.csv", index=False)
    data = {
        "train": folder / "train.csv",
        "test": folder / "test.csv",
        "label": {"song": {"type": "item", "per": "user"}},
    }
    return {"name": "item", "data": data, "model": {"args": {"units": 8}}, "train": {"steps": 100}}


def text_recipe(folder, family="gpt2", **label):
    """The answer is the message's last colour, once or twice."""
    chance, rows = np.random.default_rng(0), []
    for _ in range(400):
        colours, times = chance.choice(["red", "green", "blue"], chance.integers(1, 6)).tolist(), chance.integers(1, 3)
        rows.append((f"say {' '.join(colours)} {('once', 'twice')[times - 1]}", " ".join(colours[-1:] * times)))
    table = pd.DataFrame(rows, columns=["message", "answer"]).drop_duplicates()
    table[30:].to_csv(folder / "train.csv", index=False)
    table[:30].to_csv(folder / "test.csv", index=False)
    label = {"answer": {"type": "text", "from": generator(folder / family, family)} | label}
    data = {"train": folder / "train.csv", "test": folder / "test.csv", "label": label}
    return {"name": "text", "data": data, "train": {"steps": 60, "learning_rate": 0.02}}
