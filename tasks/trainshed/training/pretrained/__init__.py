"""Pretrained encoders as Keras models."""
