"""Uses a trained model in a worker: export, feature extraction, text sampling and output files."""
