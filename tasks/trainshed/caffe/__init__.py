"""Reads and checks Caffe's files and nets, with no TensorFlow.

`trainshed.models.caffe` runs the nets, and docs/caffe-nets.md says what is supported.
"""
