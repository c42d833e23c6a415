"""Image classifiers from Caffe's examples."""

import keras
from keras import layers

from trainshed.errors import InputError
from trainshed.spec import DataSpec


def _image_input(spec: DataSpec, model: str, smallest: int) -> keras.KerasTensor:
    if spec.input.type != "image":
        raise InputError(
            f"The model '{model}' takes images. Set model.builder to word_lstm for text, or mlp for a table."
        )
    height, width, _ = shape = spec.input.shape
    if min(height or 0, width or 0) < smallest:
        raise InputError(
            f"The model '{model}' needs images of at least {smallest}x{smallest}, and these are {height}x{width}. "
            "Set transform.resize, or model.args.padding to same."
        )
    return keras.Input(shape, name="image")


def lenet(spec: DataSpec, padding: str = "valid", dropout: float = 0.0, batch_norm: bool = False) -> keras.Model:
    """Builds Caffe's LeNet. `padding: same` fits images under 16 pixels."""
    features = image = _image_input(spec, "lenet", 16 if padding == "valid" else 1)
    for number, filters in enumerate((20, 50), start=1):
        features = layers.Conv2D(filters, 5, padding=padding, kernel_initializer="lecun_uniform", name=f"conv{number}")(
            features
        )
        if batch_norm:
            features = layers.BatchNormalization(momentum=0.9, name=f"norm{number}")(features)
        features = layers.MaxPooling2D(2, padding="same", name=f"pool{number}")(features)
    features = layers.Flatten(name="flatten")(features)
    features = layers.Dense(500, activation="relu", kernel_initializer="lecun_uniform", name="ip1")(features)
    if dropout:
        features = layers.Dropout(dropout, name="dropout")(features)
    logits = layers.Dense(spec.num_classes, kernel_initializer="lecun_uniform", dtype="float32", name="ip2")(features)
    return keras.Model(image, logits, name="lenet")


def cifar10_quick(spec: DataSpec) -> keras.Model:
    """Builds Caffe's cifar10_quick. Its first layer starts small, as it expects unscaled pixels less their mean."""

    def normal(stddev: float) -> keras.Initializer:
        return keras.initializers.RandomNormal(stddev=stddev)

    return keras.Sequential(
        [
            _image_input(spec, "cifar10_quick", 1),
            layers.Conv2D(32, 5, padding="same", kernel_initializer=normal(1e-4), name="conv1"),
            layers.MaxPooling2D(3, 2, padding="same", name="pool1"),
            layers.ReLU(name="relu1"),
            layers.Conv2D(32, 5, padding="same", activation="relu", kernel_initializer=normal(0.01), name="conv2"),
            layers.AveragePooling2D(3, 2, padding="same", name="pool2"),
            layers.Conv2D(64, 5, padding="same", activation="relu", kernel_initializer=normal(0.01), name="conv3"),
            layers.AveragePooling2D(3, 2, padding="same", name="pool3"),
            layers.Flatten(name="flatten"),
            layers.Dense(64, kernel_initializer=normal(0.1), name="ip1"),
            layers.Dense(spec.num_classes, kernel_initializer=normal(0.1), dtype="float32", name="ip2"),
        ],
        name="cifar10_quick",
    )
