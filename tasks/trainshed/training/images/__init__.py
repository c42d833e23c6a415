"""Decodes and augments images on a worker. docs/photographs.md says what each augmentation does."""
