"""Finds input files, and opens them through compression and archives."""
