"""Measures and logs training: metrics, timings and TensorBoard files."""
