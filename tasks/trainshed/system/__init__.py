"""Helpers for processes, logs, text encodings and optional dependencies."""
