from tests.support.commands import Project
from tests.support.data import make_text, sentences


def test_a_language_model_that_masks_unknown_words_is_scored_on_the_rest(tmp_path):
    data = {
        "train": make_text(tmp_path / "train.txt", sentences(60)),
        "test": make_text(tmp_path / "test.txt", ["w1 w2 w3 w4"] * 9 + ["w1 unheard w3 w4"]),
        "vocab_size": 12,
    }
    model = {"builder": "parity:build", "args": {"case": "masked_tokens"}}
    project = Project(tmp_path, data=data, model=model, train={"steps": 2, "batch_size": 4, "sequence_length": 3})
    project.run("masked")
    # Of the 50 words and ends, Keras masks the one that follows the unknown word.
    assert (project.result("masked")["published"], project.result("masked")["test"]["samples"]) == (True, 49)
