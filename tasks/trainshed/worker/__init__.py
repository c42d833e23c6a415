"""The entry points of the processes that run TensorFlow. They are started with `python -m`, never imported."""
