"""From COCO's JSON to a caption, with a small net of LRCN's form."""

import json

import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.caffe.probes import FILL, dense, layer
from tests.cli.compat.test_caffe_columns import cos_data
from tests.support.commands import in_process, trainshed
from trainshed.caffe.captions import words_of

CAPTIONS = {"red": "A red wall.", "green": " Grass,  it's green", "blue": "A clear blue sky. "}


def write_coco(folder, **changes):
    for color in CAPTIONS:
        Image.new("RGB", (12, 9), color).save(folder / f"{color}.png")
    document = {
        "images": [{"id": n, "file_name": f"{color}.png"} for n, color in enumerate(CAPTIONS)],
        "annotations": [{"id": 10 + n, "image_id": n, "caption": text} for n, text in enumerate(CAPTIONS.values())],
    }
    (folder / "captions.json").write_text(json.dumps(document | changes), "utf-8-sig")


def test_the_dataframe_is_caffe_on_sparks(tmp_path):
    write_coco(tmp_path)
    said = in_process("convert-captions", "captions.json", ".", "out", "--length=6", "--vocab-size=9", cwd=tmp_path)
    assert "3 captions, 1 cut to 5 words" in said
    words = (tmp_path / "out/vocab.txt").read_text().split()
    assert words == ["UNK", "a", "'", ",", "blue", "clear", "grass", "green", "it"]
    wall, grass, _ = pq.read_table(tmp_path / "out/dataframe").sort_by("id").to_pylist()
    assert wall == {
        "id": "10",
        "data": {"height": 9, "width": 12, "image": (tmp_path / "red.png").read_bytes()},
        "label": 0,
        "input_sentence": [0, 2, 1, 1, -1, -1],
        "cont_sentence": [0, 1, 1, 1, -1, -1],
        "target_sentence": [2, 1, 1, 0, -1, -1],
    }
    assert grass["target_sentence"] == [7, 4, 9, 3, 1, 0]
    in_process("convert-captions", "captions.json", ".", "again", "--length=6", "--vocab=out/vocab.txt", cwd=tmp_path)
    assert pq.read_table(tmp_path / "again/dataframe") == pq.read_table(tmp_path / "out/dataframe")
    assert "never overwritten" in in_process("convert-captions", "captions.json", ".", "out", cwd=tmp_path, status=2)


def test_words_in_any_alphabet_stay_whole():
    assert words_of("Два пса at a Café.") == ["два", "пса", "at", "a", "café"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"annotations": []}, "has no captions"),
        ({"annotations": [{"id": 1, "image_id": 0, "bbox": []}]}, "does not hold COCO's captions"),
        ({"images": [{"id": 0, "file_name": "red.png"}]}, "the caption 11 is of the image 1"),
        ({"images": [{"id": n, "file_name": "gone.png"} for n in range(3)]}, "gone.png does not exist"),
    ],
)
def test_bad_captions_are_refused_and_nothing_is_written(tmp_path, change, message):
    write_coco(tmp_path, **change)
    assert message in in_process("convert-captions", "captions.json", ".", "out", cwd=tmp_path, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.extended
def test_two_workers_learn_to_caption_new_photographs(tmp_path):
    write_coco(tmp_path)
    in_process("convert-captions", "captions.json", ".", "coco", "--length=7", cwd=tmp_path)
    image = "type: ENCODED_IMAGE_WITH_DIM channels: 3 height: 2 width: 2 transform_param { scale: 0.01 }"
    sentences = ("cont_sentence", "input_sentence", "target_sentence")
    steps = dict.fromkeys(sentences, "type: INT_ARRAY channels: 7 sample_num_axes: 1 transpose: true")
    (tmp_path / "net.prototxt").write_text(
        cos_data("coco/dataframe", 3, data=image, label="type: INT", **steps)
        + layer("Silence", "label", "")
        + layer("Embed", "input_sentence", "words", f"embed_param {{ input_dim: 20 num_output: 8 {FILL} }}")
        + layer("LSTM", "words cont_sentence data", "read", f"recurrent_param {{ num_output: 16 {FILL} }}")
        + dense("read", "predict", "num_output: 20 axis: 2")
        + layer(
            "SoftmaxWithLoss",
            "predict target_sentence",
            "loss",
            "loss_param { ignore_label: -1 } softmax_param { axis: 2 }",
        )
    )
    solver = 'net: "net.prototxt" type: "Adam" base_lr: 0.03 momentum: 0.9 lr_policy: "fixed" max_iter: 150'
    (tmp_path / "solver.prototxt").write_text(solver)
    in_process(
        "caffe", "-train", "-conf", "solver.prototxt", "-resize", "-clusterSize", 2, "--run-id=one", cwd=tmp_path
    )
    for color in CAPTIONS:
        Image.new("RGB", (30, 40), color).save(tmp_path / f"{color}.jpg")
    said = trainshed("caption", "one", *(f"{color}.jpg" for color in CAPTIONS), "--vocab=coco/vocab.txt", cwd=tmp_path)
    assert said.output.splitlines() == [
        "red.jpg\ta red wall",
        "green.jpg\tgrass , it ' s green",
        "blue.jpg\ta clear blue sky",
    ]
    refused = trainshed("caption", "one", "captions.json", "--vocab=coco/vocab.txt", cwd=tmp_path, status=2)
    assert refused.output.startswith(f"error: {tmp_path}/captions.json ")
