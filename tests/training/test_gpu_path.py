"""The step that a GPU worker would run: traced, since there is no GPU."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.data import make_lmdb, pictures
from tests.support.gpu_trace import collective_types, has_gpu_kernel, seeing_a_gpu, traced_nodes
from tests.support.hooks_table import hooks_recipe
from tests.support.projects import image_recipe, table_recipe, text_recipe
from trainshed.config.code_refs import BUILT_IN
from trainshed.errors import InputError
from trainshed.inference.export import save_model

NCCL_TAKES = {"float16", "float32", "float64", "int32", "int64"}
# The clock, and checks that only raise an error. TensorFlow places them on the host.
ON_THE_HOST = {"Timestamp", "Assert"}
CAFFE_NET = """
layer { name: "data" type: "MemoryData" top: "data" top: "label"
  memory_data_param { batch_size: 8 channels: 3 height: 16 width: 16 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 6 kernel_size: 3 group: 3 pad: 1 } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "norm" type: "LRN" bottom: "conv" top: "norm" }
layer { name: "max" type: "Pooling" bottom: "norm" top: "max" pooling_param { pool: MAX kernel_size: 3 stride: 2 } }
layer { name: "ave" type: "Pooling" bottom: "max" top: "ave" pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "ave" top: "ave" }
layer { name: "ip" type: "InnerProduct" bottom: "ave" top: "ip" inner_product_param { num_output: 4 } }
layer { name: "accuracy" type: "Accuracy" bottom: "ip" bottom: "label" top: "accuracy" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "ip" bottom: "label" top: "loss" }
"""


def photographs(folder, builder, **train):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8), pictures(40)[1]
    data = {"train": make_lmdb(folder / "colour", pixels, labels)}
    return {"data": data, "model": {"builder": builder}, "train": {"steps": 2, "batch_size": 8, **train}}


def caffe(folder):
    solver = "base_lr: 0.01 lr_policy: 'fixed' momentum: 0.9 weight_decay: 0.001 max_iter: 2 net: 'net'"
    recipe = photographs(folder, "caffe")
    return recipe | {"model": {"builder": "caffe", "args": {"nets": {"net": CAFFE_NET}, "solver": solver}}}


def with_model(recipe, **model):
    return recipe | {"model": model}


RECIPES = {
    "lenet": lambda folder: photographs(folder, "lenet", precision="mixed_float16"),
    "cifar10_quick": lambda folder: photographs(folder, "cifar10_quick", precision="mixed_bfloat16"),
    "caffe": caffe,
    "word_lstm": lambda folder: text_recipe(folder) | {"sync": {"compression": "bfloat16"}},
    "word_rnn": lambda folder: text_recipe(folder, "word_rnn", embedding_update="rows"),
    "char_cnn_gru": lambda folder: text_recipe(folder, "char_cnn_gru", sampled_softmax=4),
    "mlp": lambda folder: with_model(table_recipe(folder), builder="mlp"),
    "the default for columns": lambda folder: with_model(hooks_recipe(folder, None)),
    "the default for images": lambda folder: photographs(folder, None, optimizer={"name": "adamw"}),
}


def test_every_bundled_model_is_traced():
    assert BUILT_IN.keys() <= RECIPES.keys()


@pytest.mark.parametrize(
    "name",
    [each if each in ("caffe", "word_lstm") else pytest.param(each, marks=pytest.mark.extended) for each in RECIPES],
)
def test_a_step_in_a_group_of_256_suits_gpus_and_nccl(spark, local_project, tmp_path, name):
    with local_project(**RECIPES[name](tmp_path)).job(spark, "traced") as job:
        pair, group = (traced_nodes(job, tmp_path, workers) for workers in (2, 256))
    assert [node for node in group if not has_gpu_kernel(node) and node.op not in ON_THE_HOST] == []
    assert {"float32"} <= collective_types(group) <= NCCL_TAKES
    exchanges = [node for node in group if node.op.startswith("Collective")]
    assert {node.attr["communication_hint"].s for node in exchanges} == {b"nccl"}
    assert len(group) == len(pair)
    if name == "word_lstm":
        assert "float16" in collective_types(group)
        assert "CudnnRNNV3" in {node.op for node in group}


@pytest.mark.parametrize(
    ("recipe", "hosts", "said"),
    [
        (image_recipe, 1, "XLA compiles the model."),
        (text_recipe, 1, "XLA is not used, because it cannot compile the layer"),
    ],
)
def test_on_gpus_xla_is_used_or_the_log_says_why_not(spark, local_project, tmp_path, caplog, recipe, hosts, said):
    with local_project(**recipe(tmp_path)).job(spark, "traced") as job, caplog.at_level(logging.INFO):
        nodes = traced_nodes(job, tmp_path, 8, hosts)
    assert said in caplog.text
    compiled = sum("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes)
    assert compiled == {"XLA compiles the model.": 2}.get(said, 1)


def test_xla_changes_only_the_rounding(spark, local_project, tmp_path):
    project = local_project(**image_recipe(tmp_path, steps=5))
    project.train(spark, "plain")
    project.train(spark, "compiled", {"train.jit": True})
    np.testing.assert_allclose(project.weights("compiled"), project.weights("plain"), atol=1e-5)


def test_xla_that_was_asked_for_and_cannot_be_had_is_refused(spark, local_project, tmp_path):
    project = local_project(**image_recipe(tmp_path, "small:noisy", jit=True))
    with pytest.raises(InputError, match=r"train\.jit: XLA cannot be used, because .*Set it to auto or false"):
        project.train(spark, "refused")


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
def test_a_recurrent_model_that_is_exported_on_a_gpu_serves_on_a_cpu(tmp_path, layer):
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.Bidirectional(layer(4))])
    inputs = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    expected = model(inputs)
    with seeing_a_gpu():
        save_model(model, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path / "saved_model"))
    np.testing.assert_allclose(loaded.serve(inputs), expected, atol=1e-6)
