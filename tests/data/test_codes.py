import numpy as np
import pytest

from trainshed.data.codes import tells_more


@pytest.mark.parametrize("seed", range(10))
def test_a_code_is_told_from_a_quantity_however_strong_that_is(seed):
    chance = np.random.default_rng(seed)
    values, noise = chance.integers(0, 300, 3000), chance.normal(size=3000)
    given = values.astype(float), values // 10, values
    assert tells_more(chance.normal(size=300)[values] + noise, *given)
    assert not any(tells_more(target, *given) for target in (noise, values**2 / 100 + noise, (noise > 1.5) * 1.0))
