"""Starts worker processes on Spark or MPI ranks, talks to them and watches them. It imports no TensorFlow."""
