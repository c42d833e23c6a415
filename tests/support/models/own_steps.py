"""Models with their own `train_step`, as Keras's guides would have them written."""

import keras
import tensorflow as tf
from keras import layers, ops


def net(*units):
    return keras.Sequential([layers.Dense(n, "tanh") for n in units[:-1]] + [layers.Dense(units[-1])])


class Noisy(keras.Model):
    """Noise is a function of the row, so that `fit` sees the same, or comes from Keras's global generator."""

    def __init__(self, random=False, **options):
        super().__init__(**options)
        self.random = random

    def noise(self, x):
        return keras.random.normal(ops.shape(x[:, :2])) if self.random else ops.sin(50 * x[:, :2])


class Vae(Noisy):
    def __init__(self, **options):
        super().__init__(**options)
        self.encoder, self.decoder = net(6, 4), net(6, 4)
        self.total, self.divergence = keras.metrics.Mean(name="total"), keras.metrics.Mean(name="divergence")

    def call(self, inputs):
        return self.decoder(self.encoder(inputs["x"])[:, :2])

    def _losses(self, x):
        mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
        error = ops.mean(ops.square(self.decoder(mean + ops.exp(log_variance / 2) * self.noise(x)) - x))
        divergence = ops.mean(mean**2 + ops.exp(log_variance) - log_variance - 1) / 2
        self.total.update_state(error + divergence)
        self.divergence.update_state(divergence)
        return error + divergence

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self._losses(data["x"])
        self.optimizer.apply_gradients(
            zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights, strict=True)
        )
        return {"loss": self.total.result(), "kl": self.divergence.result()}

    def test_step(self, data):
        self._losses(data["x"])
        return {"loss": self.total.result(), "kl": self.divergence.result()}


class Gan(Noisy):
    def __init__(self, **options):
        super().__init__(**options)
        self.generator, self.critic = net(6, 4), net(6, 1)

    def compile(self, optimizers):
        super().compile()
        self.pair = optimizers

    def call(self, inputs):
        fake = self.generator(inputs["x"][:, :2])
        return {"fake": fake, "verdict": self.critic(fake)}

    def train_step(self, data):
        real, losses = data[0]["x"], {}
        for name, player, optimizer in zip(
            ("critic_loss", "generator_loss"), (self.critic, self.generator), self.pair, strict=True
        ):
            with tf.GradientTape() as tape:
                fake = self.critic(self.generator(self.noise(real)))
                each = (
                    ops.softplus(-fake)
                    if player is self.generator
                    else ops.softplus(fake) + ops.softplus(-self.critic(real))
                )
                losses[name] = ops.mean(each)
            optimizer.apply(tape.gradient(losses[name], player.trainable_weights), player.trainable_weights)
        return losses


def vae(spec, random=False):
    model = Vae(random=random)
    model.compile(keras.optimizers.Adam(0.01, global_clipnorm=0.1))
    return model


def gan(spec, random=False):
    model = Gan(random=random)
    model.compile([keras.optimizers.Adam(0.01, beta_1=0.5), keras.optimizers.SGD(0.1, momentum=0.9, clipvalue=0.05)])
    return model


class Doubling(keras.Model):
    def train_step(self, data):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        return super().train_step(({"x": 2 * x["x"]}, y, weights))


class ByHand(keras.Model):
    """Has no optimizer, and counts its steps in a variable that Keras does not know of."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.taken = tf.Variable(0.0, trainable=False)

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = ops.mean(keras.losses.sparse_categorical_crossentropy(y, self(x), from_logits=True))
        rate = 1 / self.taken.assign_add(1.0)
        for weight, gradient in zip(self.trainable_weights, tape.gradient(loss, self.trainable_weights), strict=True):
            weight.assign_sub(rate * gradient)
        return {"loss": loss}


def _classifier(kind):
    given = keras.Input((4,), name="x")
    return kind({"x": given}, net(6, 3)(given))


def doubling(spec):
    return _classifier(Doubling)


def by_hand(spec):
    return _classifier(ByHand)
