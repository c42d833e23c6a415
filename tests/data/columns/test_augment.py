import pytest

from trainshed.config.data import Data, Typed
from trainshed.data.column_types import check_types, column_type
from trainshed.data.columns.augment import Augment, Flip, Mixup
from trainshed.errors import InputError


def test_an_augmentation_is_a_name_or_a_name_with_options():
    def parsed(given):
        return column_type("data.inputs", "photo", Typed(type="image", augment=given)).augment

    assert parsed(["flip", {"mixup": {"alpha": 1}}]) == Augment(flip=Flip(), mixup=Mixup(alpha=1))
    assert parsed("flip") == parsed([{"flip": None}]) == parsed({"flip": None}) == Augment(flip=Flip())
    assert parsed(None) == parsed([]) == Augment()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["colour_jitter"], "unknown key 'augment.colour_jitter'. Did you mean 'color_jitter'"),
        ([{"mixup": {"alfa": 1}}], "Did you mean 'alpha'"),
        (["flip", "flip"], "'flip' is listed twice"),
        ([True], "True is no augmentation"),
        ([{"mixup": 0.2}], "'augment.mixup' is 0.2: should hold keys"),
        ([{"resized_crop": {"area": [1, 0.5]}}], "Put the lower bound first"),
        ([{"resized_crop": {"area": [0, 2]}}], "augment.resized_crop.area"),
        ([{"rand_augment": {"magnitude": 31}}], "less than or equal to 30"),
        ([{"flip": {"horizontal": False}}], "neither horizontal nor vertical"),
    ],
)
def test_a_mistake_is_refused_at_plan_with_its_column(given, message):
    with pytest.raises(InputError, match=f"data.inputs.photo .*{message}"):
        check_types(Data(train="x", inputs={"photo": {"type": "image", "augment": given}}))
