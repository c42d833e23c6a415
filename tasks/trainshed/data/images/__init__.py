"""Prepares labelled images: class folders, label lists, LMDBs and the like."""
