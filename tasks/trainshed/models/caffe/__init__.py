"""A Caffe net as a Keras model, with its layers, losses and solvers."""
