"""Metrics that are no mean over samples, such as AUC. They are computed for validation and test data only."""
