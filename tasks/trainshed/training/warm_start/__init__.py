"""Starts a Keras model from an earlier model's weights, for `train.init_from`."""
