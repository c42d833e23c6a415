"""Decides which rows are trained on and which are scored, so that no score comes from a row that a model has seen."""
