from types import SimpleNamespace

import keras
import numpy as np
import pytest

from tests.support.pretrained import WIDTH, Reference, resnet_without_weights, text_model, vit
from trainshed.config.data import Data
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.spec import Column, DataSpec
from trainshed.training.pretrained.offered import PretrainedNetworks

ROW = [0, 6, 7, 8, 4, 2]
PADDED = np.array([[*ROW, 1, 1]], np.int32)
TEXT, PIXELS = Column((8,), "int32", "text"), Column((8, 8, 3), "float32", "image")


def spec_of(folder, column, **options):
    data = Data(train="unread", inputs={"x": {"type": column.type, "encoder": str(folder)} | options})
    run = SimpleNamespace(recipe=SimpleNamespace(data=data), attempt=SimpleNamespace(encoders={}))
    schema = SimpleNamespace(inputs=[Field(name="x", key="input0", column=column, fitted={"pad": 1})], labels=[])
    return DataSpec({"x": column}, 2, encoders=PretrainedNetworks(run, schema, folder).by_input)


@pytest.mark.parametrize(
    ("family", "pooling", "pooled"),
    [
        ("bert", None, lambda vectors: vectors.mean(0)),
        ("distilbert", "cls_token", lambda vectors: vectors[0]),
        ("roberta", "max_tokens", lambda vectors: vectors.max(0)),
        ("xlm-roberta", "mean_tokens", lambda vectors: vectors.mean(0)),
    ],
)
def test_a_text_encoder_computes_what_its_weights_mean_whatever_the_padding(tmp_path, family, pooling, pooled):
    spec, expected = spec_of(text_model(tmp_path, family, pooling), TEXT), Reference(tmp_path).of_tokens(ROW)
    # keras-hub's BERT approximates GELU.
    tolerance = 2e-3 if family == "bert" else 1e-4
    np.testing.assert_allclose(spec.encoder("x")(PADDED)[0], pooled(expected), atol=tolerance)
    np.testing.assert_allclose(spec.encoder("x", pooled=False)(PADDED)[0, : len(ROW)], expected, atol=tolerance)
    assert spec.encoder("x").weights[0] is spec.encoder("x", pooled=False).weights[0]


def test_an_image_encoder_normalises_pixels_and_takes_grey_ones_of_another_size(tmp_path):
    pixels, reference = np.random.default_rng(0).uniform(0, 255, (8, 8, 3)), Reference(vit(tmp_path))
    found = spec_of(tmp_path, PIXELS).encoder("x")(pixels[None])
    np.testing.assert_allclose(found[0], reference.of_pixels(pixels)[0], atol=1e-4)
    grey = spec_of(tmp_path, Column((5, 3, 1), "float32", "image")).encoder("x")(np.full((1, 5, 3, 1), 90.0))
    np.testing.assert_allclose(grey[0], reference.of_pixels(np.full((8, 8, 3), 90.0))[0], atol=1e-4)


def test_a_frozen_encoder_gives_the_same_vector_in_training(tmp_path):
    frozen = spec_of(text_model(tmp_path), TEXT, tune="frozen").encoder("x")
    np.testing.assert_array_equal(frozen(PADDED, training=True), frozen(PADDED))
    assert frozen.trainable_variables == []


def test_random_weights_are_not_the_folders_and_learn_at_the_recipes_rate(tmp_path):
    fresh = spec_of(text_model(tmp_path), TEXT, pretrained=False).encoder("x")
    assert np.abs(fresh(PADDED)[0] - Reference(tmp_path).of_tokens(ROW).mean(0)).max() > 0.1
    assert not hasattr(fresh, "own_learning_rate")


@pytest.mark.parametrize(("make", "adapted"), [(vit, 2), (resnet_without_weights, 20)])
def test_lora_on_images_trains_only_adapters_and_is_saved_with_them(tmp_path, make, adapted):
    encoder = spec_of(make(tmp_path), PIXELS, tune="lora", lora_rank=3, pretrained=make is vit).encoder("x")
    weights, pixels = encoder.trainable_variables, np.full((1, 8, 8, 3), 200, np.float32)
    # Keras also trains an adapted layer's bias.
    adapters = [weight for weight in weights if weight.name != "bias"]
    assert sorted(weight.name for weight in adapters) == ["lora_kernel_a"] * adapted + ["lora_kernel_b"] * adapted
    assert all(3 in weight.shape for weight in adapters)
    before = encoder(pixels)
    for weight in adapters:
        weight.assign(np.random.default_rng(0).normal(0, 0.1, weight.shape))
    encoder.save(tmp_path / "adapted.keras")
    assert np.abs(encoder(pixels) - before).max() > 0.01
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "adapted.keras")(pixels), encoder(pixels), atol=1e-4)


def test_weights_that_do_not_suit_their_configuration_are_refused(tmp_path):
    for config in ({"hidden_size": 2 * WIDTH}, {"num_hidden_layers": 2}):
        with pytest.raises(InputError, match="cannot be loaded as a bert model"):
            spec_of(text_model(tmp_path, **config), TEXT).encoder("x")
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"Check that its model\.safetensors is whole"):
        spec_of(tmp_path, TEXT).encoder("x")


def test_asking_for_an_encoder_that_the_recipe_lacks_is_refused():
    with pytest.raises(InputError, match="the encoder of 'x', and no inputs have one"):
        DataSpec({"x": TEXT}, 2).encoder("x")
