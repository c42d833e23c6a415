"""Honours Keras's own hooks: `compile`, `compute_loss`, `compute_metrics`, `train_step` and `test_step`."""
