"""Keeps the workers in step: collectives, all-reduce and parameter averaging."""
