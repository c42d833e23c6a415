"""Caffe's files and nets, with no TensorFlow: `models.caffe` runs them. docs/caffe-nets.md says what is supported."""
