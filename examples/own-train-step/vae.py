"""A variational autoencoder with its own `train_step`. The same class trains under `fit` on one machine."""

import math

import keras
import tensorflow as tf
from keras import layers, ops


class Vae(keras.Model):
    def __init__(self, image_shape, latent_size, **options):
        super().__init__(**options)
        self.sizes = {"image_shape": image_shape, "latent_size": latent_size}
        self.seeds = keras.random.SeedGenerator()
        self.encoder = keras.Sequential([layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(2 * latent_size)])
        self.decoder = keras.Sequential(
            [layers.Dense(128, "relu"), layers.Dense(math.prod(image_shape)), layers.Reshape(tuple(image_shape))]
        )

    def get_config(self):
        """Keras needs this to save the model."""
        return super().get_config() | self.sizes

    def call(self, images):
        """What the published model does: it gives each image's code, and the image drawn again from it."""
        code, _ = ops.split(self.encoder(images), 2, axis=1)
        return {"code": code, "image": ops.sigmoid(self.decoder(code))}

    def scores(self, images):
        mean, log_variance = ops.split(self.encoder(images), 2, axis=1)
        code = mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean), seed=self.seeds)
        surprise = ops.binary_crossentropy(images, self.decoder(code), from_logits=True)
        # Means over the rows, so that the workers' gradients can be averaged.
        redrawing = ops.mean(ops.sum(surprise, axis=(1, 2, 3)))
        divergence = ops.mean(ops.sum(mean**2 + ops.exp(log_variance) - log_variance - 1, axis=1)) / 2
        return {"loss": redrawing + divergence, "divergence": divergence}

    def train_step(self, images):
        with tf.GradientTape() as tape:
            scores = self.scores(images)
        self.optimizer.apply(tape.gradient(scores["loss"], self.trainable_weights), self.trainable_weights)
        return scores

    def test_step(self, images):
        return self.scores(images)


def build(spec, latent_size=8):
    model = Vae(spec.input.shape, latent_size)
    model.compile(keras.optimizers.Adam(0.003))
    return model
