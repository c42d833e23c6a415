"""Runs the user's training script as a worker's child. Only `reader`, which the script imports, needs TensorFlow."""
