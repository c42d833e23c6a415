"""From input files to batches, with no Spark or TensorFlow. The modules here catalog and fetch a recipe's inputs."""
