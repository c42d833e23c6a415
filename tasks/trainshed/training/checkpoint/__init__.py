"""Captures, writes and restores the state that a snapshot holds."""
