"""Decodes and augments images on a worker. docs/data-reference.md says what each augmentation does."""
