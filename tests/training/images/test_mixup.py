import numpy as np
import pytest

from trainshed.data.columns.augment import Augment
from trainshed.data.shards.schema import MIXED_WITH, OWN_SHARE
from trainshed.errors import InputError
from trainshed.training.images.mixup import Mixer


def mixer(**augments):
    return Mixer.of({key: Augment.model_validate(given) for key, given in augments.items()})


def batch_of(rows):
    chance = np.random.default_rng(0)
    images = {key: 255 * chance.random((rows, 2, 2, 3), np.float32) for key in "abc"}
    return images | {"random": chance.random((rows, 4), np.float32), "label": np.arange(rows)}


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_the_columns_that_ask_for_it_are_mixed_with_one_partner_and_share(rows):
    batch = batch_of(rows)
    mixed = mixer(a=["mixup"], b=["flip", "mixup"], c=["flip"])(batch)
    partners, own = mixed[MIXED_WITH].numpy(), mixed[OWN_SHARE].numpy()
    assert (partners.dtype, own.dtype, sorted(partners)) == (np.int32, np.float32, list(range(rows)))
    assert rows == 1 or (partners != np.arange(rows)).all()
    own = own[:, None, None, None]
    for key in "ab":
        np.testing.assert_allclose(mixed[key], own * batch[key] + (1 - own) * batch[key][partners], atol=1e-4)
    assert mixed["c"] is batch["c"]
    assert mixed["label"] is batch["label"]


@pytest.mark.parametrize(("alpha", "probability"), [(0.2, 1), (1, 1), (8, 0.25)])
def test_shares_are_the_larger_side_of_a_beta_distribution(alpha, probability):
    own = mixer(a=[{"mixup": {"alpha": alpha, "probability": probability}}])(batch_of(40_000))[OWN_SHARE].numpy()
    chance = np.random.default_rng(1)
    beta = chance.beta(alpha, alpha, len(own))
    expected = np.where(chance.random(len(own)) < probability, np.maximum(beta, 1 - beta), 1)
    levels = np.linspace(0.49, 0.99, 11)
    np.testing.assert_allclose((own[:, None] < levels).mean(0), (expected[:, None] < levels).mean(0), atol=0.015)


def test_columns_must_agree_on_mixup():
    assert mixer(a=["flip"]) is None
    with pytest.raises(InputError, match="same options"):
        mixer(a=["mixup"], b=[{"mixup": {"alpha": 1}}])
