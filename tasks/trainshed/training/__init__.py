"""The training loop, in TensorFlow. It runs only in worker processes."""
