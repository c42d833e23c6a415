import keras

from trainshed.spec import DataSpec


def build(spec: DataSpec, filters: int):
    layers = [keras.layers.Conv2D(filters, 3), keras.layers.BatchNormalization(), keras.layers.Flatten()]
    return keras.Sequential([keras.Input(spec.input.shape), *layers, keras.layers.Dense(spec.num_classes)])
