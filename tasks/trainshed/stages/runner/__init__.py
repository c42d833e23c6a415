"""Runs the stages in order: in a Spark driver, from this machine, or under MPI."""
