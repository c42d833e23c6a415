"""The default parts of the loop for a Keras model: preprocessing, losses, the optimizer and warm starts."""
