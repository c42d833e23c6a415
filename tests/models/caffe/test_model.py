"""What cannot be compared with Caffe number for number: random layers, fillers, and the model's place in the loop."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.caffe import probes
from tests.caffe.harness import Trainer, rows_of, spec_of
from tests.caffe.probes import layer, pool
from trainshed.caffe.formats import schema
from trainshed.caffe.graph.fillers import fill
from trainshed.errors import InputError
from trainshed.models.caffe.model import build

PIXELS = {"image": np.arange(20, dtype=np.uint8).reshape(1, 4, 5, 1), "label": np.zeros(1, np.int32)}


def model_of(net, data=PIXELS):
    return build(spec_of(data), nets={"net": net})


def test_training_crops_anywhere_and_mirrors_half_the_time():
    model = model_of(probes.data("crop_size: 3 mirror: true mean_value: 2").replace("0.008", "2"))
    random = np.random.default_rng(0).random((600, 4), np.float32)
    crops = model.feed({**rows_of(PIXELS, 0, 600), "random": random}, True)["image"].numpy()
    whole = (PIXELS["image"][0].astype(np.float32) - 2) * 2
    possible = [whole[y : y + 3, x : x + 3][:, ::way] for y in range(2) for x in range(3) for way in (1, -1)]
    counts = [np.all(crops == crop, axis=(1, 2, 3)).sum() for crop in possible]
    assert sum(counts) == 600
    assert 30 < min(counts) <= max(counts) < 70
    np.testing.assert_array_equal(model.feed(PIXELS, False)["image"][0], whole[0:3, 1:4])


def test_dropout_and_stochastic_pooling_draw_only_in_training():
    net = probes.data().replace("0.008", "1")
    for phase in ("TRAIN", "TEST"):
        net += layer("Dropout", "data", f"drop{phase}", f"phase: {phase} dropout_param {{ dropout_ratio: 0.75 }}")
        net += pool("data", f"pool{phase}", "pool: STOCHASTIC kernel_size: 2 stride: 2")[:-2] + f"phase: {phase} }}\n"
    keras.utils.set_random_seed(0)
    found = model_of(net).features(["dropTRAIN", "dropTEST", "poolTRAIN", "poolTEST"])(rows_of(PIXELS, 0, 4000))
    np.testing.assert_array_equal(found["dropTEST"][0], np.arange(20))
    assert set(found["dropTRAIN"][:, 1].numpy()) == {0, 4}
    assert np.mean(found["dropTRAIN"][:, 1] == 0) == pytest.approx(0.75, abs=0.03)
    assert [np.mean(found["poolTRAIN"][:, 0] == value) for value in (1, 5, 6)] == pytest.approx(
        [1 / 12, 5 / 12, 0.5], abs=0.03
    )
    assert float(found["poolTEST"][0, 0]) == pytest.approx((1 + 25 + 36) / 12)


@pytest.mark.parametrize(
    ("fields", "mean", "variance"),
    [
        ({"value": 2}, 2, 0),
        ({"type": "uniform", "min": 1, "max": 4}, 2.5, 0.75),
        ({"type": "gaussian", "mean": 1, "std": 3}, 1, 9),
        ({"type": "gaussian", "sparse": 50}, 0, 0.25),
        ({"type": "xavier"}, 0, 1 / 450),
        ({"type": "xavier", "variance_norm": "FAN_OUT"}, 0, 1 / 1800),
        ({"type": "msra", "variance_norm": "AVERAGE"}, 0, 2 / 1125),
        ({"type": "positive_unitball"}, 1 / 450, 1 / 450**2 / 3),
    ],
)
def test_fillers_have_caffes_distributions(fields, mean, variance):
    values = fill(schema.new("Filler", **fields), (200, 50, 3, 3), np.random.default_rng(0))
    assert values.mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.04)


def test_the_seed_fixes_the_weights_and_the_arguments_are_json(tmp_path):
    trainer = Trainer(probes.write("crop", tmp_path))

    def first_weights(seed):
        keras.utils.set_random_seed(seed)
        return build(spec_of(trainer.data), **json.loads(json.dumps(trainer.solver.builder_args()))).get_weights()[0]

    assert np.array_equal(first_weights(1), first_weights(1))
    assert not np.array_equal(first_weights(1), first_weights(2))
    with pytest.raises(InputError, match="mean of 3x20x16 for images of 3x10x16"):
        build(spec_of({"image": trainer.data["image"][:, :10]}), **trainer.solver.builder_args())
    with pytest.raises(InputError, match=r"no blob 'outt'\. Did you mean 'out'"):
        trainer.model.features(["outt"])


def test_steps_run_inside_one_while_loop(tmp_path):
    looped, stepped = (Trainer(probes.write("batch_norm", tmp_path)) for _ in range(2))
    looped.model.set_weights(stepped.model.get_weights())
    assert "seed_generator_state" in [variable.name for variable in looped.model.variables]
    assert not {id(each) for each in looped.parts.update.variables} & {id(each) for each in looped.model.weights}

    @tf.function(autograph=False)
    def run():
        def step(number):
            batch = {
                name: tf.gather(values, number * 4 + tf.range(4, dtype=tf.int64))
                for name, values in looped.data.items()
            }
            looped.parts.update.apply(looped._differentiate({**batch, "random": tf.zeros((4, 4))})[0], number)
            return [number + 1]

        tf.while_loop(lambda number: number < 3, step, [tf.constant(0, tf.int64)])

    run()
    stepped.train(0, 3)
    for found, expected in zip(looped.model.get_weights(), stepped.model.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_short_batch_is_scored_by_its_own_size(rows, tmp_path):
    trainer = Trainer(probes.write("adam", tmp_path))
    scores = trainer.parts.objective(trainer.parts.feed(rows_of(trainer.data, 0, rows), False), [], False)
    each = [float(trainer._score(rows_of(trainer.data, row, 1))["loss"]) for row in range(rows)]
    assert float(scores.count) == rows
    assert float(scores.means["loss"]) * rows == pytest.approx(sum(each), abs=1e-5)
