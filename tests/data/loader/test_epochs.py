import pytest

from tests.support.preparing import recipe_of
from trainshed.data.loader.epochs import in_steps
from trainshed.data.shards.prepared import Manifest, Shard, Split
from trainshed.data.shards.schema import text_schema
from trainshed.errors import InputError


def manifest_of(column, rows, tokens=0):
    split = Split(shards=[Shard(name="", size=0, sha256="", rows=rows, tokens=tokens)])
    schema = text_schema(2, 0).model_copy(update={"sampling": "token_stream" if column == "tokens" else "rows"})
    return Manifest.of("source", schema, {"train": split}, [])


@pytest.mark.parametrize(
    ("settings", "manifest", "steps", "validate_every"),
    [
        ({"train.epochs": 10}, manifest_of("image", 125), 125, 13),
        ({"train.epochs": 1.1}, manifest_of("image", 1000), 110, 100),
        ({"train.epochs": 2, "train.accumulate": 4, "train.validate_every": 7}, manifest_of("image", 1000), 50, 7),
        ({"train.epochs": 1}, manifest_of("image", 3), 1, 1),
        ({"train.epochs": 3, "train.sequence_length": 5}, manifest_of("tokens", 9, tokens=1000), 60, 20),
        ({"train.steps": 5}, manifest_of("image", 125), 5, 1000),
    ],
)
def test_epochs_become_steps(settings, manifest, steps, validate_every):
    train = in_steps(recipe_of({"data.train": "x", "train.batch_size": 10} | settings), manifest).train
    assert (train.steps, train.validate_every) == (steps, validate_every)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({}, "Add train.steps or train.epochs"),
        ({"steps": 1, "epochs": 1}, "Remove one"),
        ({"epochs": 0}, "greater than 0"),
        ({"epochs": True}, "true is not a number"),
        ({"epochs": 1e12}, "Lower it"),
    ],
)
def test_a_length_that_makes_no_sense_is_refused(train, message):
    with pytest.raises(InputError, match=message):
        in_steps(recipe_of({"data.train": "x", "train": train}), manifest_of("image", 100))
