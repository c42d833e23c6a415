import cloudpickle
import keras

from trainshed.training.inspection import custom_objects


class Shifted(keras.layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight(shape[1:], "ones")

    def call(self, inputs):
        return inputs + self.shift


def test_an_unregistered_layer_with_its_own_build_reaches_another_process():
    objects = custom_objects(keras.Sequential([keras.Input((3,)), Shifted()]))
    assert cloudpickle.loads(cloudpickle.dumps(objects)) == {"Shifted": Shifted}
