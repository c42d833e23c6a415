"""Builds a run's `report.html` and `trace.json`."""
