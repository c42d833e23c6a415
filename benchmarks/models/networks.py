"""The models of the part `hosts`, in stock Keras layers. Those of `peers/torch_models.py` have the same weights."""

import keras
from keras import layers


def _convolved(features, filters, size, stride=1):
    padded = layers.ZeroPadding2D(size // 2)(features) if stride > 1 and size > 1 else features
    features = layers.Conv2D(filters, size, stride, "valid" if stride > 1 else "same", use_bias=False)(padded)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(features)


def resnet18(spec):
    images = keras.Input(spec.input.shape)
    features = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(_convolved(images, 64, 7, 2)))
    for filters, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        branch = _convolved(layers.ReLU()(_convolved(features, filters, 3, stride)), filters, 3)
        features = layers.ReLU()(branch + (_convolved(features, filters, 1, stride) if stride > 1 else features))
    return keras.Model(images, layers.Dense(spec.num_classes)(layers.GlobalAveragePooling2D()(features)))


def resnet50(spec):
    return keras.applications.ResNet50(weights=None, input_shape=spec.input.shape)


class Positions(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight((64, shape[-1]), "random_normal")

    def call(self, features):
        return features + self.table[: keras.ops.shape(features)[1]]


def transformer(spec):
    tokens = keras.Input((None,), dtype="int32")
    features = Positions()(layers.Embedding(spec.num_classes, 256)(tokens))
    for _ in range(4):
        attended = layers.MultiHeadAttention(4, 64)(features, features, use_causal_mask=True)
        features = layers.LayerNormalization()(features + attended)
        features = layers.LayerNormalization()(features + layers.Dense(256)(layers.Dense(1024, "relu")(features)))
    return keras.Model(tokens, layers.Dense(spec.num_classes)(features))


def clicks(spec, rows):
    inputs = {name: keras.Input(each.shape, dtype=each.dtype, name=name) for name, each in spec.inputs.items()}
    columns = {name: layers.Reshape((-1,))(each) for name, each in inputs.items()}
    ids = layers.Concatenate()([each for name, each in columns.items() if spec.inputs[name].size])
    numbers = [each for name, each in columns.items() if not spec.inputs[name].size]
    features = layers.Concatenate()([layers.Flatten()(layers.Embedding(rows + 1, 16)(ids)), *numbers])
    return keras.Model(inputs, layers.Dense(2)(layers.Dense(128, "relu")(layers.Dense(256, "relu")(features))))
