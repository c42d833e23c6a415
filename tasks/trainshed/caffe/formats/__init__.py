"""Reads and writes Caffe's files: prototxt, weights, solver states and means."""
