"""Checks a Caffe solver and its nets, and works out their blobs, shapes and weights."""
