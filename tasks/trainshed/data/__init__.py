"""Turns input files into batches, with no Spark or TensorFlow. The top-level modules find and fetch the inputs."""
