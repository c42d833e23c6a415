"""The models of the part `gpu`, in stock Keras layers. Those of `peers/torch_gpu.py` have the same shapes."""

import keras
from keras import layers


def _convolved(features, filters, size, stride=1):
    features = layers.Conv2D(filters, size, stride, "same", use_bias=False)(features)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(features)


def resnet(spec, blocks, width, classes):
    """With blocks of 3, 4, 6 and 3 and a width of 64, this is ResNet-50."""
    images = keras.Input(spec.input.shape)
    features = layers.Rescaling(1 / 255)(images)
    features = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(_convolved(features, width, 7, 2)))
    for stage, count in enumerate(blocks):
        for block in range(count):
            filters, stride = width * 2**stage, 2 if stage and not block else 1
            branch = layers.ReLU()(_convolved(features, filters, 1))
            branch = _convolved(layers.ReLU()(_convolved(branch, filters, 3, stride)), 4 * filters, 1)
            features = layers.ReLU()(branch + (features if block else _convolved(features, 4 * filters, 1, stride)))
    return keras.Model(images, layers.Dense(classes)(layers.GlobalAveragePooling2D()(features)))


def transformer(spec, depth, width, heads):
    (length,) = spec.input.shape
    tokens = keras.Input((length,), dtype="int32")
    places = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    features = layers.Embedding(spec.num_classes, width)(tokens) + layers.Embedding(length, width)(places)
    for _ in range(depth):
        normalised = layers.LayerNormalization()(features)
        features += layers.MultiHeadAttention(heads, width // heads)(normalised, normalised, use_causal_mask=True)
        features += layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(features)))
    return keras.Model(tokens, layers.Dense(spec.num_classes)(layers.LayerNormalization()(features)))
